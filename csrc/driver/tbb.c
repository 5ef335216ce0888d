#include "tbb.h"

#include <dlfcn.h>
#include <pthread.h>

static void (*create)(ThreadLimit *), (*destroy)(ThreadLimit *);

static void find_functions(void) {
    void *library = dlopen("libtbb.so.12", RTLD_NOW | RTLD_NOLOAD);
    if (library) {
        create = dlsym(library, "_ZN3tbb6detail2r16createERNS0_2d114global_controlE");
        destroy = dlsym(library, "_ZN3tbb6detail2r17destroyERNS0_2d114global_controlE");
    }
}

void limit_threads(ThreadLimit *limit, unsigned threads) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (threads == limit->threads)
        return;
    pthread_once(&once, find_functions);
    if (!create || !destroy)
        return;
    if (limit->threads)
        destroy(limit);
    *limit = (ThreadLimit){.threads = threads};
    if (threads)
        create(limit);
}

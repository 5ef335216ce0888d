#include "records.h"

#include <fcntl.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { SEGMENT_ROWS = 1 << 14, MAX_SEGMENTS = 1 << 14, LONGEST_TEXT = 4095 };
#define SEGMENT_BYTES (SEGMENT_ROWS * sizeof(Row))

typedef struct {
    const char *text;
    uint32_t row;
} Text;

Header *header;

static char *path;
static Row *_Atomic segments[MAX_SEGMENTS];
static atomic_bool is_full;
static void *texts;
static pthread_mutex_t segments_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t texts_mutex = PTHREAD_MUTEX_INITIALIZER;

/* The file is opened each time, as programs close descriptors that they do not know. */
static Row *map_segment(size_t index) {
    off_t offset = index * SEGMENT_BYTES;
    struct rlimit most;
    /* The program must not get SIGXFSZ for a limit, nor SIGBUS for a full disk. */
    if (getrlimit(RLIMIT_FSIZE, &most) || most.rlim_cur < offset + SEGMENT_BYTES)
        return NULL;
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return NULL;
    void *rows = MAP_FAILED;
    if (posix_fallocate(file, offset, SEGMENT_BYTES) == 0)
        rows = mmap(NULL, SEGMENT_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, offset);
    close(file);
    return rows == MAP_FAILED ? NULL : rows;
}

static bool has_segment(uint64_t index) {
    if (index >= MAX_SEGMENTS)
        return false;
    if (segments[index])
        return true;
    pthread_mutex_lock(&segments_mutex);
    if (!segments[index] && !is_full && !(segments[index] = map_segment(index)))
        is_full = true;
    pthread_mutex_unlock(&segments_mutex);
    return segments[index];
}

bool records_open(void) {
    const char *name = secure_getenv("DNNL_LZ_TRACE_FILE");
    uint64_t magic = 0;
    int file = name ? open(name, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    if (file < 0)
        return false;
    bool is_ours = read(file, &magic, sizeof magic) == sizeof magic && magic == FILE_MAGIC;
    close(file);
    if (is_ours && (path = strdup(name)) && has_segment(0))
        header = (Header *)segments[0];
    return header;
}

void records_after_fork(void) {
    pthread_mutex_init(&segments_mutex, NULL);
    pthread_mutex_init(&texts_mutex, NULL);
    texts = NULL;
}

uint32_t reserve_rows(Log log, uint32_t count) {
    if (header->offered[log]++ >= header->limits[log])
        return 0;
    uint64_t first = atomic_fetch_add(&header->next_row, count), last = first + count - 1;
    return has_segment(first / SEGMENT_ROWS) && has_segment(last / SEGMENT_ROWS) ? first : 0;
}

Row *row_at(uint32_t number) {
    return segments[number / SEGMENT_ROWS] + number % SEGMENT_ROWS;
}

static uint32_t write_text(const char *text) {
    size_t length = strnlen(text, LONGEST_TEXT), room = sizeof((Row *)0)->text;
    uint32_t first = reserve_rows(LOG_DEFINITIONS, length / room + 1);
    for (size_t done = 0; first && done <= length; done += room) {
        Row *row = row_at(first + done / room);
        memcpy(row->text, text + done, length - done < room ? length - done : room);
        commit_row(row, ROW_TEXT);
    }
    return first;
}

static int compare_texts(const void *a, const void *b) {
    return strcmp(((const Text *)a)->text, ((const Text *)b)->text);
}

uint32_t text_row(const char *text) {
    pthread_mutex_lock(&texts_mutex);
    Text **known = tfind(&(Text){text, 0}, &texts, compare_texts), *added;
    uint32_t row = known ? (*known)->row : write_text(text);
    if (!known && row && (added = malloc(sizeof *added + strlen(text) + 1))) {
        *added = (Text){strcpy((char *)(added + 1), text), row};
        if (!tsearch(added, &texts, compare_texts))
            free(added);
    }
    pthread_mutex_unlock(&texts_mutex);
    return row;
}

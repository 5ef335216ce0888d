#include "cores.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support.h"

/* Reads up to two numbers. Those that the file lacks, as when it says "max", stay as they are. */
static void read_numbers(const char *directory, const char *name, long *first, long *second) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", directory, name) >= PATH_MAX)
        return;
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    if (fscanf(file, "%ld", first) == 1 && second && fscanf(file, "%ld", second) != 1)
        *second = 0;
    fclose(file);
}

static unsigned quota_of(const char *directory) {
    long quota = 0, period = 0;
    read_numbers(directory, "cpu.max", &quota, &period);
    read_numbers(directory, "cpu.cfs_quota_us", &quota, NULL);
    read_numbers(directory, "cpu.cfs_period_us", &period, NULL);
    return quota > 0 && period > 0 ? (unsigned)MIN((quota - 1) / period + 1, INT_MAX) : UINT_MAX;
}

/* A container may be told a path of its host's, and find its own group at the root. */
static unsigned least_quota(const char *root, const char *controllers, const char *group) {
    char directory[PATH_MAX];
    size_t top = strlen(root) + 1 + strlen(controllers);
    unsigned least = UINT_MAX;
    if (snprintf(directory, sizeof directory, "%s/%s%s/", root, controllers, group) >= PATH_MAX)
        return least;
    for (char *slash; (slash = strrchr(directory + top, '/'));) {
        *slash = '\0';
        least = MIN(least, quota_of(directory));
    }
    return least;
}

unsigned cgroup_quota(const char *membership, const char *root) {
    unsigned least = UINT_MAX;
    char line[PATH_MAX];
    FILE *file = fopen(membership, "re");
    if (!file)
        return least;
    /* Each line is NUMBER:CONTROLLERS:GROUP, and version 2 names no controllers. */
    while (fgets(line, sizeof line, file)) {
        char *group = line;
        strsep(&group, ":");
        const char *controllers = strsep(&group, ":");
        if (group && (!*controllers || strstr(controllers, "cpu")))
            least = MIN(least, least_quota(root, controllers, strsep(&group, "\n")));
    }
    fclose(file);
    return least;
}

unsigned usable_cores(void) {
    cpu_set_t set;
    long cores = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set)
                                                             : sysconf(_SC_NPROCESSORS_ONLN);
    const char *setting = getenv(THREADS_VARIABLE);
    char *end = NULL;
    long wanted = setting && *setting ? strtol(setting, &end, 10)
                                      : cgroup_quota("/proc/self/cgroup", "/sys/fs/cgroup");
    return wanted < 1 || (end && *end) ? 0 : (unsigned)MIN(MAX(cores, 1), wanted);
}

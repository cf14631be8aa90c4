/* Preload this to make flock fail below a folder named "lockless", as it does on Cray's DVS. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ENOTSUPP 524 /* This is the kernel's own number, for which the C library has no name. */

int flock(int descriptor, int operation) {
    char entry[32], target[PATH_MAX];
    snprintf(entry, sizeof entry, "/dev/fd/%d", descriptor);
    int has_locks = !realpath(entry, target) || !strstr(target, "/lockless");
    if (has_locks) return syscall(SYS_flock, descriptor, operation);
    errno = ENOTSUPP;
    return -1;
}

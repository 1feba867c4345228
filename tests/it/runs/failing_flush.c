/* Preloaded, this fails the FAILING_FLUSH-th fsync of the folder FAILING_FOLDER with EIO. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int descriptor) {
    static _Atomic int seen;
    struct stat own, failing;
    if (fstat(descriptor, &own) == 0 && stat(getenv("FAILING_FOLDER"), &failing) == 0
        && own.st_dev == failing.st_dev && own.st_ino == failing.st_ino
        && ++seen == atoi(getenv("FAILING_FLUSH"))) {
        errno = EIO;
        return -1;
    }
    return syscall(SYS_fsync, descriptor);
}

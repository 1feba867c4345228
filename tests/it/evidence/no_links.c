/* Preloaded, this refuses every hard link, as exFAT does. */
#include <errno.h>

int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags) {
    errno = EPERM;
    return -1;
}

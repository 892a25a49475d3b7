// A streaming command that takes each line of its input as `VERB PATH`, and prints the line and what came of it.

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int print_rest(FILE *file) {
    for (int byte; (byte = getc(file)) != EOF;) putchar(byte);
    return ferror(file) ? -1 : fclose(file);
}

static int cat(const char *path, long offset, int whence) {
    FILE *file = fopen(path, "r");
    return !file || fseek(file, offset, whence) ? -1 : print_rest(file);
}

// Asks for more in each read than the host gives at once.
static int sum(const char *path) {
    static unsigned char buffer[3 << 20];
    int fd = open(path, O_RDONLY);
    unsigned hash = 0;
    for (ssize_t got; (got = read(fd, buffer, sizeof buffer));) {
        if (got < 0) return -1;
        for (ssize_t i = 0; i < got; i++) hash = hash * 31 + buffer[i];
    }
    printf("%u", hash);
    return close(fd);
}

static int second_byte(const char *path) {
    char byte;
    int fd = open(path, O_RDONLY);
    if (pread(fd, &byte, 1, 1) != 1) return -1;
    printf("%c at %lld", byte, lseek(fd, 0, SEEK_CUR));
    return close(fd);
}

static int list(const char *path) {
    DIR *folder = opendir(path);
    if (!folder) return -1;
    for (struct dirent *entry; (entry = readdir(folder));) {
        if (entry->d_name[0] != '.') printf("%s%s,", entry->d_name, entry->d_type == DT_DIR ? "/" : "");
    }
    return closedir(folder);
}

static int status(const char *path, int with_inode) {
    struct stat it;
    if (stat(path, &it)) return -1;
    if (with_inode) return printf("%llu", it.st_ino);
    return printf("%s of %lld at %lld", S_ISDIR(it.st_mode) ? "folder" : "file", it.st_size, it.st_mtime);
}

// Opens a file until that fails.
static int hoard(const char *path, int closes) {
    for (int i = 0; i < 20000; i++) {
        int fd = open(path, O_RDONLY);
        if (fd < 0 || (closes && close(fd))) return -1;
    }
    return printf("done");
}

static int obey(const char *verb, const char *path) {
    if (!strcmp(verb, "cat")) return cat(path, 0, SEEK_SET);
    if (!strcmp(verb, "tail")) return cat(path, -2, SEEK_END);
    if (!strcmp(verb, "beyond")) return cat(path, 1000, SEEK_END);
    if (!strcmp(verb, "sum")) return sum(path);
    if (!strcmp(verb, "pread")) return second_byte(path);
    if (!strcmp(verb, "ls")) return list(path);
    if (!strcmp(verb, "stat")) return status(path, 0);
    if (!strcmp(verb, "inode")) return status(path, 1);
    if (!strcmp(verb, "reopen")) return hoard(path, 1);
    if (!strcmp(verb, "hoard")) return hoard(path, 0);
    if (!strcmp(verb, "create")) return open(path, O_WRONLY | O_CREAT);
    if (!strcmp(verb, "update")) return open(path, O_RDWR);
    if (!strcmp(verb, "truncate")) return open(path, O_RDONLY | O_TRUNC);
    if (!strcmp(verb, "write")) return write(open(path, O_RDONLY), "x", 1) < 0 ? printf("refused") : 0;
    if (!strcmp(verb, "mkdir")) return mkdir(path, 0777);
    if (!strcmp(verb, "rmdir")) return rmdir(path);
    if (!strcmp(verb, "unlink")) return unlink(path);
    if (!strcmp(verb, "rename")) return rename(path, "new");
    if (!strcmp(verb, "link")) return link(path, "new");
    if (!strcmp(verb, "symlink")) return symlink(path, "new");
    if (!strcmp(verb, "touch")) return utimensat(AT_FDCWD, path, NULL, 0);
    return printf("no such verb");
}

int main(void) {
    for (char verb[16], path[256]; scanf("%15s %255s", verb, path) == 2; putchar('\n')) {
        printf("%s %s: ", verb, path);
        if (obey(verb, path) < 0) printf("%s", strerror(errno));
    }
}

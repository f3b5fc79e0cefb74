// unix-client SOCKET: connects, and hangs up.
// unix-client SOCKET REQUEST NAME THREADS: takes that name and that many threads, sends the line,
// waits for the answer, and prints the cgroup that it then is in.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static void* rest(void* nothing) {
    pause();
    return nothing;
}

int main(int argc, char** argv) {
    if (argc != 2 && argc != 5) {
        return 2;
    }
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "%s", argv[1]);
    const int server = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connect(server, (struct sockaddr*)&address, sizeof(address)) != 0) {
        perror(argv[1]);
        return 1;
    }
    if (argc == 2) {
        return 0;
    }
    prctl(PR_SET_NAME, argv[3]);
    for (int threads = 1; threads < atoi(argv[4]); ++threads) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, rest, NULL) != 0) {
            return 1;
        }
    }
    char answer = 0;
    if (dprintf(server, "%s\n", argv[2]) < 0 || read(server, &answer, 1) != 1) {
        return 1;
    }
    execlp("cat", "cat", "/proc/self/cgroup", NULL);
    return 1;
}

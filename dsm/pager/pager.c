/*
 * Traps accesses to memory, and changes what they may do, by userfaultfd.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dsm/pager/pager.h"

/* Debian 12's headers are older than this flag. */
#ifndef UFFDIO_CONTINUE_MODE_WP
#define UFFDIO_CONTINUE_MODE_WP ((__u64)1 << 1)
#endif

#define FEATURES (UFFD_FEATURE_MISSING_SHMEM | UFFD_FEATURE_MINOR_SHMEM | \
                  UFFD_FEATURE_WP_HUGETLBFS_SHMEM | UFFD_FEATURE_THREAD_ID)

static struct uffdio_range page_range(const DsmMemory *memory, uint64_t index)
{
    return (struct uffdio_range) {
        (uintptr_t)memory->view + index * DSM_PAGE_SIZE, DSM_PAGE_SIZE
    };
}

static int control(DsmPager *pager, unsigned long request, void *argument)
{
    int result;

    /* EAGAIN: the address space changed under the call. */
    do {
        result = ioctl(pager->fd, request, argument) ? errno : 0;
    } while (result == EAGAIN);
    return result;
}

int dsm_pager_protect(DsmPager *pager, DsmMemory *memory, uint64_t index,
                      DsmState state)
{
    struct uffdio_writeprotect protect = {
        .range = page_range(memory, index),
        .mode = state == DSM_SHARED ? UFFDIO_WRITEPROTECT_MODE_WP : 0,
    };

    return control(pager, UFFDIO_WRITEPROTECT, &protect);
}

int dsm_pager_restore(DsmPager *pager, DsmMemory *memory, uint64_t index,
                      DsmState state)
{
    struct uffdio_continue map = {
        .range = page_range(memory, index),
        .mode = state == DSM_SHARED ? UFFDIO_CONTINUE_MODE_WP : 0,
    };
    int result = control(pager, UFFDIO_CONTINUE, &map);

    if (result != EEXIST) {
        return result;
    }
    /* It was mapped already, and the call has neither changed nor woken. */
    if (state == DSM_MODIFIED) {
        return dsm_pager_protect(pager, memory, index, state);
    }
    return control(pager, UFFDIO_WAKE, &map.range);
}

int dsm_pager_map(DsmPager *pager, DsmMemory *memory, uint64_t index,
                  DsmState state, const void *data, bool first)
{
    if (first) {
        /*
         * One call allocates, fills and maps, and it reports a lack of memory
         * where a store to the other view would raise SIGBUS.
         */
        struct uffdio_copy copy = {
            .dst = page_range(memory, index).start,
            .src = (uintptr_t)data,
            .len = DSM_PAGE_SIZE,
            .mode = state == DSM_SHARED ? UFFDIO_COPY_MODE_WP : 0,
        };
        int result = control(pager, UFFDIO_COPY, &copy);

        /* A forced huge page has brought this one in with a neighbour. */
        if (result != EEXIST) {
            return result;
        }
    }
    if (data) {
        memcpy(memory->bytes + index * DSM_PAGE_SIZE, data, DSM_PAGE_SIZE);
    }
    return dsm_pager_restore(pager, memory, index, state);
}

int dsm_pager_unmap(DsmMemory *memory, uint64_t index)
{
    return madvise(memory->view + index * DSM_PAGE_SIZE, DSM_PAGE_SIZE,
                   MADV_DONTNEED) ? errno : 0;
}

unsigned dsm_pager_take_faults(DsmPager *pager, DsmFault *faults)
{
    struct uffd_msg messages[DSM_MAX_FAULTS];
    ssize_t size = read(pager->fd, messages, sizeof(messages));
    unsigned count = size > 0 ? size / sizeof(*messages) : 0;

    /* No other kind of event was asked for. */
    for (unsigned i = 0; i < count; i++) {
        bool write = messages[i].arg.pagefault.flags &
                     UFFD_PAGEFAULT_FLAG_WRITE;

        faults[i] = (DsmFault) {
            .address = messages[i].arg.pagefault.address,
            .wants = write ? DSM_MODIFIED : DSM_SHARED,
            .thread = messages[i].arg.pagefault.feat.ptid,
        };
    }
    return count;
}

static char *map_memfd(const DsmMemory *memory, void *address)
{
    char *view = mmap(address, memory->size, PROT_READ | PROT_WRITE,
                      MAP_SHARED | (address ? MAP_FIXED : 0), memory->memfd, 0);

    if (view == MAP_FAILED) {
        return NULL;
    }
    /* A child process or a core dump would reach pages past the protocol. */
    madvise(view, memory->size, MADV_DONTFORK);
    madvise(view, memory->size, MADV_DONTDUMP);
    madvise(view, memory->size, MADV_NOHUGEPAGE);
    return view;
}

static bool attach(DsmPager *pager, DsmMemory *memory, void *view)
{
    struct uffdio_register trap = {
        .range.len = memory->size,
        .mode = UFFDIO_REGISTER_MODE_MISSING | UFFDIO_REGISTER_MODE_MINOR |
                UFFDIO_REGISTER_MODE_WP,
    };

    memory->memfd = memfd_create("dvm-ram", MFD_CLOEXEC);
    if (memory->memfd < 0 || ftruncate(memory->memfd, memory->size)) {
        return false;
    }
    memory->bytes = map_memfd(memory, NULL);
    memory->view = memory->bytes ? map_memfd(memory, view) : NULL;
    trap.range.start = (uintptr_t)memory->view;
    return memory->view && !control(pager, UFFDIO_REGISTER, &trap);
}

bool dsm_pager_attach(DsmPager *pager, DsmMemory *memory, void *view,
                      size_t size, GError **error)
{
    *memory = (DsmMemory) { .size = size };
    if (attach(pager, memory, view)) {
        return true;
    }
    g_set_error(error, DSM_ERROR, errno,
                "cannot map %zu bytes of shared memory: %s; check 'ulimit -a'",
                size, g_strerror(errno));
    dsm_pager_detach(pager, memory);
    return false;
}

void dsm_pager_detach(DsmPager *pager, DsmMemory *memory)
{
    struct uffdio_range range = { (uintptr_t)memory->view, memory->size };

    if (memory->view) {
        control(pager, UFFDIO_UNREGISTER, &range);
        /* A fault may have been on its way in. */
        control(pager, UFFDIO_WAKE, &range);
    }
    if (memory->bytes) {
        munmap(memory->bytes, memory->size);
    }
    if (memory->memfd >= 0) {
        close(memory->memfd);
    }
}

void dsm_pager_abandon(DsmPager *pager, DsmMemory *memory)
{
    struct uffdio_range range = { (uintptr_t)memory->view, memory->size };

    /* Zeros, since stale bytes could pass for a request to a device. */
    if (mmap(memory->view, memory->size, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED,
             -1, 0) == MAP_FAILED) {
        control(pager, UFFDIO_UNREGISTER, &range);
    }
    control(pager, UFFDIO_WAKE, &range);
}

uint64_t dsm_memory_resident(const DsmMemory *memory)
{
    struct stat status;

    return fstat(memory->memfd, &status) ? 0 : status.st_blocks * UINT64_C(512);
}

/* Never user-mode-only: KVM and system calls fault from the kernel. */
static int open_userfaultfd(void)
{
    int device = open("/dev/userfaultfd", O_RDWR | O_CLOEXEC);
    int fd = -1;

    if (device >= 0) {
        fd = ioctl(device, USERFAULTFD_IOC_NEW, O_CLOEXEC | O_NONBLOCK);
        close(device);
    }
    return fd >= 0 ? fd : syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);
}

/* No feature bit announces a write-protected UFFDIO_CONTINUE: try one. */
static bool probe_features(DsmPager *pager, GError **error)
{
    struct uffdio_api api = { .api = UFFD_API, .features = FEATURES };
    bool works = !control(pager, UFFDIO_API, &api);
    DsmMemory memory;

    if (works) {
        if (!dsm_pager_attach(pager, &memory, NULL, DSM_PAGE_SIZE, error)) {
            return false;
        }
        memory.bytes[0] = 0;
        works = !dsm_pager_restore(pager, &memory, 0, DSM_SHARED);
        dsm_pager_detach(pager, &memory);
        munmap(memory.view, memory.size);
    }
    if (!works) {
        g_set_error(error, DSM_ERROR, ENOTSUP,
                    "this kernel's userfaultfd lacks minor and write-protect "
                    "faults on shared memory; use Linux 6.6 or later");
    }
    return works;
}

bool dsm_pager_open(DsmPager *pager, GError **error)
{
    pager->fd = open_userfaultfd();
    if (pager->fd < 0) {
        int cause = errno;

        g_set_error(error, DSM_ERROR, cause, "cannot use userfaultfd: %s; %s",
                    g_strerror(cause),
                    cause == ENOSYS ? "use a kernel with CONFIG_USERFAULTFD" :
                    cause == EMFILE ? "raise 'ulimit -n'" :
                    "give this user read and write access to /dev/userfaultfd");
        return false;
    }
    if (!probe_features(pager, error)) {
        dsm_pager_close(pager);
        return false;
    }
    return true;
}

void dsm_pager_close(DsmPager *pager)
{
    if (pager->fd >= 0) {
        close(pager->fd);
        pager->fd = -1;
    }
}

package local

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// BootID identifies the life of the node's network, with which its pods'
// addresses end. That is the kernel's boot and, for a node that is itself a
// container, its network namespace. It is empty if the kernel does not say.
func BootID() string {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return ""
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(socket)
	namespace, _ := unix.GetsockoptUint64(socket, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE) // always 0 before Linux 5.14
	return fmt.Sprintf("%s %d", strings.TrimSpace(string(boot)), namespace)
}

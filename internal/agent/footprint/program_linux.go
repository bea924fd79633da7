package footprint

import (
	"os"
	"unsafe"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// releaseProgram unmaps the pages of the program's code and constants. Those that
// the agent uses come back from the page cache. The rest were touched only to
// initialise packages, the proxy's among them, and the kernel is now free to drop them.
func releaseProgram() {
	program, err := os.Executable()
	if err != nil {
		return
	}
	self, err := procfs.Self()
	if err != nil {
		return
	}
	mappings, _ := self.ProcMaps() // without them the pages stay, which does no harm
	literal := uintptr(unsafe.Pointer(unsafe.StringData("a string literal")))
	for _, m := range mappings {
		// Another read-only mapping may hold addresses that the loader wrote, which
		// would be lost. Code and the segment with string literals hold none.
		if m.Pathname == program && !m.Perms.Write && (m.Perms.Execute || m.StartAddr <= literal && literal < m.EndAddr) {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.StartAddr, m.EndAddr-m.StartAddr, unix.MADV_DONTNEED)
		}
	}
}

//go:build node

package noderig

import (
	"errors"
	"fmt"
)

// Limit slows each direction of the site's link, with a queue of a second. 0 lifts the limit.
func (s *Site) Limit(bitsPerSecond int) error {
	command := fmt.Sprintf("tc qdisc replace dev %%s root tbf rate %dbit burst 4kb latency 1s", bitsPerSecond)
	if bitsPerSecond == 0 {
		command = "tc qdisc delete dev %s root"
	}
	var cloud *host
	return errors.Join(cloud.script(fmt.Sprintf(command, fmt.Sprintf("site%d", s.number))), s.router.script(fmt.Sprintf(command, "wan")))
}

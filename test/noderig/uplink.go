//go:build node

package noderig

import (
	"errors"
	"fmt"

	"github.com/tidwall/gjson"
)

// uplink is the cloud's end of the site's link.
func (s *Site) uplink() string { return fmt.Sprintf("site%d", s.number) }

// Carried returns the bytes that the site's link has carried both ways, by its interface's statistics.
func (s *Site) Carried() (int64, error) {
	out, err := run("ip", "-json", "-statistics", "link", "show", s.uplink())
	return gjson.Get(out, "0.stats64.rx.bytes").Int() + gjson.Get(out, "0.stats64.tx.bytes").Int(), err
}

// Limit slows each direction of the site's link, with a queue of a second. 0 lifts the limit.
func (s *Site) Limit(bitsPerSecond int) error {
	command := fmt.Sprintf("tc qdisc replace dev %%s root tbf rate %dbit burst 4kb latency 1s", bitsPerSecond)
	if bitsPerSecond == 0 {
		command = "tc qdisc delete dev %s root"
	}
	var cloud *host
	return errors.Join(cloud.script(fmt.Sprintf(command, s.uplink())), s.router.script(fmt.Sprintf(command, "wan")))
}

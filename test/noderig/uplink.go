//go:build node

package noderig

import (
	"errors"
	"fmt"

	"github.com/tidwall/gjson"
)

// uplink is the cloud's end of the site's link.
func (s *Site) uplink() string { return fmt.Sprintf("site%d", s.number) }

// Carried is what a link has carried both ways, by its interface's statistics.
type Carried struct{ Bytes, Packets int64 }

// IPBytes is what a modem's interface would count, which has no Ethernet header on each packet.
func (c Carried) IPBytes() int64 { return c.Bytes - 14*c.Packets }

// Carried returns the counts of the site's link.
func (s *Site) Carried() (Carried, error) {
	out, err := run("ip", "-json", "-statistics", "link", "show", s.uplink())
	bothWays := func(what string) int64 {
		return gjson.Get(out, "0.stats64.rx."+what).Int() + gjson.Get(out, "0.stats64.tx."+what).Int()
	}
	return Carried{bothWays("bytes"), bothWays("packets")}, err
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

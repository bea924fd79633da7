package fleet

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/utils/ptr"

	"edgeproxy.io/edgeproxy/internal/wire/adminapi"
)

func TestSelection(t *testing.T) {
	for _, c := range []struct {
		names      string
		group      *string
		unanswered bool
		want, says string
	}{
		{want: "a b c d"},
		{names: "c node/a c", want: "a c"},
		{group: ptr.To("north"), want: "a b"},
		{group: ptr.To(""), want: "d"},
		{group: ptr.To("<none>"), want: "d"},
		{group: ptr.To("North"), says: `note: no node is in group "North"; the groups are <none>, north, south`},
		{names: "a c", group: ptr.To("north"), want: "a", says: "note: node c is left out, as its group is south"},
		{names: "y a x", want: "a", says: "error: no replica knows a node named x, y;"},
		{names: "x", unanswered: true, says: "error: no replica that answered knows a node named x;"},
		{names: "e f g h i j k l m n o p", says: "error: no replica knows a node named e, f, g, h, i, j, k, l, m, n, and 2 more;"},
	} {
		list := &adminapi.NodeList{Items: []adminapi.Node{{Name: "a", Group: "north"}, {Name: "b", Group: "north"}, {Name: "c", Group: "south"}, {Name: "d"}}}
		if c.unanswered {
			list.Unanswered = []adminapi.UnansweredPeer{{Peer: "other"}}
		}
		selection, err := Select(strings.Fields(c.names), c.group)
		if err != nil {
			t.Fatal(err)
		}
		var said string
		if err := selection.Apply(list, func(message string) { said += "note: " + message }); err != nil {
			said += fmt.Sprint("error: ", err)
		}
		var got []string
		for _, n := range list.Items {
			got = append(got, n.Name)
		}
		if strings.Join(got, " ") != c.want || !strings.HasPrefix(said, c.says) || c.says == "" && said != "" || list.Items == nil {
			t.Errorf("%q in group %q gives %q and says %q; want %q and %q", c.names, ptr.Deref(c.group, "(any)"), got, said, c.want, c.says)
		}
	}
}

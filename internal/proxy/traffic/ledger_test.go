package traffic

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestANodeThatIsComingBackIsNotForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := New(func(string) string { return "" })
		l.Account("back").Sent.Add(1)
		l.Account("gone").Sent.Add(2)
		time.Sleep(2 * time.Hour)

		connecting := l.Account("back")
		l.Forget(time.Hour)
		connecting.Sent.Add(4)

		statements, totals := l.Statements()
		if len(statements) != 1 || statements[0].Name != "back" || statements[0].SentBytes != 5 || totals.SentBytes != 7 {
			t.Errorf("got %+v, and in all %+v", statements, totals)
		}
	})
}

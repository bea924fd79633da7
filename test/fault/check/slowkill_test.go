package check

import "testing"

func TestOrderAcrossAKillOnASlowDisk(t *testing.T) {
	runStories(t, Order, []storyCase{
		{name: "loses what it showed meanwhile", steps: func(s *story) {
			s.killedOnSlowDisk("a", func() {
				s.seeOpen(s.update("open"))
				s.seeOne(Changed, "new", Copy{Counter: s.update("new")})
				s.write(Key{ConfigMaps, "stamped"}, State{})
				s.seeOne(Deleted, "stamped", Copy{Counter: 12})
			})
			s.rev, s.End = 0, s.Start
			s.list()
		}},
		{name: "loses what it showed before", want: "from #21 to #8", steps: func(s *story) {
			s.seeOpen(s.update("open"))
			s.killedOnSlowDisk("a", func() { s.seeOpen(s.update("open")) })
			s.seeOpen(8)
		}},
		{name: "loses an earlier resourceVersion", want: "fell from 2 to 1", steps: func(s *story) {
			s.seeOpen(8)
			s.killedOnSlowDisk("a", func() { s.seeOpen(8) })
			s.rev = 0
			s.seeOpen(8)
		}},
		{name: "loses an older object", want: "had stayed", steps: func(s *story) {
			s.killedOnSlowDisk("a", func() { s.seeOpen(s.update("open")) })
			s.list("open")
		}},
		{name: "goes back before the kill", want: "from #21 to #8", steps: func(s *story) {
			s.killedOnSlowDisk("a", func() {
				s.seeOpen(s.update("open"))
				s.seeOpen(8)
			})
		}},
		{name: "goes back after the restart", want: "from #21 to #8", steps: func(s *story) {
			s.killedOnSlowDisk("a", func() {})
			s.seeOpen(s.update("open"))
			s.seeOpen(8)
		}},
		{name: "another agent is killed", want: "from #21 to #8", steps: func(s *story) {
			s.killedOnSlowDisk("b", func() { s.seeOpen(s.update("open")) })
			s.seeOpen(8)
		}},
	})
}

func TestAutonomyAcrossAKillOnASlowDisk(t *testing.T) {
	const first, second, stale = "10.1.0.1", "10.1.0.2", "neither kubelet's word"
	moves := func(s podStory) {
		s.report("own", healthy(second))
		s.listed(own(second, true))
	}
	runPodStories(t, Autonomy, []podCase{
		{"loses a word from meanwhile", func(s podStory) {
			s.killedOnSlowDisk("a", func() { moves(s) })
			s.listed(own(first, true))
		}, ""},
		{"uses a version again", func(s podStory) {
			s.killedOnSlowDisk("a", func() { s.serve(client, Changed, 0, 9, []Backend{own(first, true)}) })
			s.report("own", healthy(second))
			s.listedBeside(5, own(second, true))
		}, ""},
		{"loses a word from before", func(s podStory) {
			s.report("own", healthy(second))
			s.killedOnSlowDisk("a", func() {})
			s.listed(own(first, true))
		}, stale},
		{"ignores a word before the kill", func(s podStory) {
			s.killedOnSlowDisk("a", func() {
				s.report("own", healthy(second))
				s.listed(own(first, true))
			})
		}, stale},
		{"ignores a word after the restart", func(s podStory) {
			s.killedOnSlowDisk("a", func() {})
			s.report("own", healthy(second))
			s.listed(own(first, true))
		}, stale},
		{"another agent is killed", func(s podStory) {
			s.killedOnSlowDisk("b", func() { moves(s) })
			s.listed(own(first, true))
		}, stale},
	})
}

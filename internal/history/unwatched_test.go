package history

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/testenv"
)

func TestEachMinuteIsEitherWatchedOrInOneGap(t *testing.T) {
	minute := func(n int) time.Time { return time.Date(2027, 1, 2, 10, n, 0, 0, time.UTC) }
	testenv.Property(t, func(t *rapid.T) {
		intervals := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Interval {
			from := rapid.IntRange(0, 60).Draw(t, "from")
			site := catalog.Scope{Datacenter: rapid.SampledFrom([]string{"dc1", "dc2"}).Draw(t, "site")}
			return Interval{Site: site, From: minute(from), To: minute(from + rapid.IntRange(0, 15).Draw(t, "length"))}
		}), 1, 8).Draw(t, "intervals")
		site := intervals[0].Site
		gaps := Unwatched(intervals, minute(10), minute(50))
		for n := range 75 {
			at := minute(n).Add(30 * time.Second)
			watched := slices.ContainsFunc(intervals, func(i Interval) bool {
				return i.Site == site && i.From.Before(at) && i.To.After(at)
			})
			want := 0
			if !watched && n >= 10 && n < 50 {
				want = 1
			}
			elsewhere := func(c catalog.Change) bool { return c.Scope != site || c.Since.After(at) || c.Time.Before(at) }
			testenv.Same(t, len(slices.DeleteFunc(slices.Clone(gaps), elsewhere)), want)
		}
	})
}

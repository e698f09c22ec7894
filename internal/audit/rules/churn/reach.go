package churn

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/phrase"
)

// counting is how a rule that counts events depends on the way in which the catalog was observed.
type counting struct {
	// apart is the longest time between two scans that can still show an event, or zero for the window.
	apart time.Duration
	// counts reports whether a change is of the kind that the rule counts.
	counts func(*catalog.Change) bool
}

// describe says how far the rule could see, and keeps open the findings that may have gone on unseen.
func (c counting) describe(in *audit.Input, result *audit.Result) {
	var reached []*catalog.Site
	var notes []finding.Unchecked
	for at := range in.Snapshot.Coverage.Sites {
		site := &in.Snapshot.Coverage.Sites[at]
		if !site.Readable() {
			continue
		}
		why := c.whyOutOfReach(in.ForSite(site.Scope()), site)
		if why == "" {
			reached = append(reached, site)
			continue
		}
		notes = append(notes, finding.Unchecked{What: "some " + topic + " in " + site.Label(), Why: why})
	}
	switch {
	case len(reached) > 0:
		result.Unchecked = append(result.Unchecked, notes...)
		sayChecked(in.ForSite(reached[0].Scope()), reached, result)
	case len(notes) > 0:
		result.Skipped = notes[0].Why
	default:
		result.Skipped = "the catalog was not read"
	}
	for _, open := range in.Open {
		result.LookedAt(open)
		if why := c.whyUnchecked(in.For(*open), open); why != "" {
			result.NotChecked(open, why)
		}
	}
}

// whyUnchecked says why an open finding may have gone on unseen, or nothing if it cannot have.
func (c counting) whyUnchecked(in *audit.Subject, open *finding.Finding) string {
	// A scheduler keeps its own record.
	if evidence.RestsOnScheduler(open) {
		return ""
	}
	if gap := in.History().GapSince(open.Scope, in.Now.Add(-cmp.Or(open.QuietTime, in.Window))); gap != nil {
		return "it may have gone on in a gap: " + gap.Why
	}
	site := in.Snapshot.Coverage.Site(open.Scope)
	if site == nil {
		return "the catalog was not read"
	}
	if why := c.whyOutOfReach(in, site); why != "" {
		return why
	}
	if c.wentOnBetweenScans(in, open) {
		return "it changed between two scans, where one change may stand for any number"
	}
	return ""
}

// whyOutOfReach says why the rule's threshold cannot be reached in a site, or nothing if it can.
// A watch sees any number of events, but two scans only one between them.
func (c counting) whyOutOfReach(in *audit.Subject, site *catalog.Site) string {
	observed := in.Past.Observed(site)
	if observed.WatchedSince(in.WindowStart()) > 0 {
		return ""
	}
	// An earlier scan may be too old to be among the intervals, and show only in what has changed since.
	foundByScan := func(change catalog.Change) bool { return !history.SeenLive(&change) && change.Site() == site.Scope() }
	if len(observed) < 2 && !slices.ContainsFunc(in.History().All, foundByScan) {
		return "first scan, and no --watch"
	}
	apart := cmp.Or(c.apart, in.Window)
	chances := 0
	for n := 1; n < len(observed); n++ {
		from := observed[n-1].To
		to := observed[n].From
		lost := slices.ContainsFunc(breaksIn(in.Input, site), func(gap *catalog.Change) bool {
			beganBeforeScan := history.Earliest(gap).Before(to) || gap.Time.Equal(to)
			return gap.Time.After(from) && beganBeforeScan
		})
		if !from.Before(in.WindowStart()) && to.Sub(from) <= apart && !lost {
			chances++
		}
	}
	switch {
	case chances >= in.Threshold:
		return ""
	case apart < in.Window:
		return "it takes --watch, or scans at most " + phrase.Duration(apart) + " apart"
	}
	return fmt.Sprintf("scans are too few or too far apart: it takes %d within %s, or --watch", in.Threshold+1, phrase.Duration(in.Window))
}

// breaksIn lists the gaps in a site, without the one that marks the start of its record.
func breaksIn(in *audit.Input, site *catalog.Site) []*catalog.Change {
	var breaks []*catalog.Change
	for _, gap := range in.History().Gaps {
		if !history.Touches(gap, site.Scope()) {
			continue
		}
		if !gap.Since.IsZero() || gap.Time.Sub(in.Past.Observed(site)[0].From) > time.Millisecond {
			breaks = append(breaks, gap)
		}
	}
	return breaks
}

func sayChecked(in *audit.Subject, sites []*catalog.Site, result *audit.Result) {
	start := in.WindowStart()
	observed := in.Past.Observed(sites[0])
	recent := slices.DeleteFunc(slices.Clone(observed), func(i history.Interval) bool { return i.To.Before(start) })
	text := fmt.Sprintf("%s over %s of watching", topic, phrase.Duration(observed.WatchedSince(start)))
	if len(recent) > 1 {
		text = fmt.Sprintf("%s over %d scans in %s", topic, len(recent), phrase.Duration(min(in.Window, in.Now.Sub(recent[0].From))))
	}
	result.Checked = append(result.Checked, text)
	for _, site := range sites {
		breaks := breaksIn(in.Input, site)
		if len(breaks) == 0 {
			continue
		}
		if gap := breaks[len(breaks)-1]; gap.Time.After(start) {
			result.Note("changes in a gap until "+gap.Time.UTC().Format("15:04:05 UTC"), gap.Why)
		}
	}
}

func (c counting) wentOnBetweenScans(in *audit.Subject, open *finding.Finding) bool {
	since := in.WindowStart()
	if observed := in.Observed(open.Scope); len(observed) > 1 && observed[len(observed)-2].To.After(since) {
		since = observed[len(observed)-2].To
	}
	uncounted := func(change *catalog.Change) bool {
		return !history.SeenLive(change) && change.Time.After(since) && c.counts(change)
	}
	return slices.ContainsFunc(timelinesOf(in.History(), open), func(t *history.Timeline) bool {
		return slices.ContainsFunc(t.Changes, uncounted)
	})
}

// timelinesOf gives the timelines of a finding's subject.
func timelinesOf(changes *history.Index, f *finding.Finding) []*history.Timeline {
	switch {
	case f.Kind != "":
		if t := changes.ByKey[history.Key{ServiceKey: f.ServiceKey(), Kind: f.Kind}]; t != nil {
			return []*history.Timeline{t}
		}
		return nil
	case f.Service != "":
		return changes.ByService[f.ServiceKey()]
	}
	return changes.ByNode[f.Scope.Node(f.Node)]
}

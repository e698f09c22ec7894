package audit

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

const noisiestShown = 10

// summariseChurn adds the recent changes to the result, and says how far the rules that need no spec could see.
func (p *pass) summariseChurn() {
	if len(p.services) > 0 {
		p.checked("catalog faults")
	}
	h := p.history()
	p.result.Changes, p.result.Noisiest = h.all, h.noisiest()
	if len(p.Memory.Looks) > 0 {
		p.result.ChangesSince = p.Memory.Looks[0].From
	}
	if len(h.all) > 0 && (p.result.ChangesSince.IsZero() || h.all[0].Time.Before(p.result.ChangesSince)) {
		p.result.ChangesSince = h.all[0].Time
	}

	var blind []finding.Unchecked
	var widest time.Duration
	for _, rule := range []string{flappingID, rewriteChurnID, instanceChurnID} {
		set := p.churnSettings(rule)
		if set.Off {
			continue
		}
		if why := p.outOfReach(rule, set); why != "" {
			p.blind(rule)
			blind = append(blind, finding.Unchecked{What: rule, Why: why})
		} else {
			widest = max(widest, set.Window)
		}
	}
	p.holdUnwatched()
	if len(p.Memory.Looks) < 2 && p.watchedSince(time.Time{}) == 0 {
		p.blind(massRemovalID)
	}

	switch {
	case widest > 0:
		p.sayChurnChecked(p.Now.Add(-widest))
		for _, b := range blind {
			p.unchecked(b.What, b.Why)
		}
	case len(blind) > 0:
		p.unchecked("churn", blind[0].Why)
	default:
		p.unchecked("churn", "its rules are turned off")
	}
}

func (h *changeIndex) noisiest() []finding.Noise {
	noise := make([]finding.Noise, 0, len(h.byService))
	for key, trails := range h.byService {
		n := finding.Noise{Scope: key.Scope, Service: key.Name}
		for _, t := range trails {
			n.Changes += len(t.changes)
		}
		noise = append(noise, n)
	}
	slices.SortFunc(noise, func(a, b finding.Noise) int {
		return cmp.Or(b.Changes-a.Changes, cmp.Compare(a.Service, b.Service), a.Compare(b.Scope))
	})
	return slices.Clone(noise[:min(len(noise), noisiestShown)])
}

// churnSettings gives the settings of a rule that counts events, with the defaults that all such rules share.
func (p *pass) churnSettings(rule string) RuleSettings {
	set := p.Settings.Rules[rule]
	set.Threshold, set.Window = cmp.Or(set.Threshold, churnThreshold), cmp.Or(set.Window, churnWindow)
	return set
}

// watchedSince adds up the time for which the catalog has been followed since start.
func (p *pass) watchedSince(start time.Time) time.Duration {
	var watched time.Duration
	for _, look := range p.Memory.Looks {
		watched += max(0, min(look.To.Sub(look.From), look.To.Sub(start)))
	}
	return watched
}

// outOfReach says why the rule's threshold cannot be reached with the looks in its window, or nothing if it can.
// A watch sees any number of events, but two scans only one between them.
func (p *pass) outOfReach(rule string, set RuleSettings) string {
	start, looks := p.Now.Add(-set.Window), p.Memory.Looks
	if p.watchedSince(start) > 0 {
		return ""
	}
	// An earlier scan may be too old to be among the looks, and show only in what has changed since.
	if len(looks) < 2 && !slices.ContainsFunc(p.history().all, func(c catalog.Change) bool { return !seenLive(&c) }) {
		return "first scan, and no --watch"
	}
	apart := set.Window
	if rule == instanceChurnID {
		// A life is only known to be short if it falls between looks that are close together.
		apart = shortLife / 2
	}
	chances := 0
	for n := 1; n < len(looks); n++ {
		look, previous := looks[n], looks[n-1].To
		lost := slices.ContainsFunc(p.history().gaps, func(gap *catalog.Change) bool {
			return p.breaksRecord(gap) && gap.Time.After(previous) && (earliestTime(gap).Before(look.From) || gap.Time.Equal(look.From))
		})
		if !previous.Before(start) && look.From.Sub(previous) <= apart && !lost {
			chances++
		}
	}
	switch {
	case chances >= set.Threshold:
		return ""
	case apart < set.Window:
		return fmt.Sprintf("it takes --watch, or scans at most %s apart", roughly(apart))
	}
	return fmt.Sprintf("scans are too few or too far apart: it takes %d within %s, or --watch", set.Threshold+1, roughly(set.Window))
}

func (p *pass) sayChurnChecked(start time.Time) {
	looks := slices.DeleteFunc(slices.Clone(p.Memory.Looks), func(l finding.Look) bool { return l.To.Before(start) })
	if len(looks) == 1 {
		p.checked("churn over " + roughly(p.watchedSince(start)) + " of watching")
	} else {
		p.checked(fmt.Sprintf("churn over %d scans in %s", len(looks), roughly(min(p.Now.Sub(start), p.Now.Sub(looks[0].From)))))
	}
	for _, gap := range slices.Backward(p.history().gaps) {
		if p.breaksRecord(gap) && gap.Time.After(start) {
			p.unchecked("changes in a gap until "+gap.Time.UTC().Format("15:04:05 UTC"), gap.Why)
			return
		}
	}
}

// breaksRecord tells a gap from the mark that starts the record.
func (p *pass) breaksRecord(gap *catalog.Change) bool {
	return !gap.Since.IsZero() || gap.Time.Sub(p.Memory.Looks[0].From) > time.Millisecond
}

// holdUnwatched keeps open the churn findings that may have gone on unseen: in a gap, or between the last look
// and this one, where one change may stand for any number.
func (p *pass) holdUnwatched() {
	h := p.history()
	var lookStart time.Time
	if n := len(p.Memory.Looks); n > 1 {
		lookStart = p.Memory.Looks[n-2].To
	}
	for id, f := range p.Memory.Open {
		if !slices.Contains([]string{flappingID, rewriteChurnID, instanceChurnID, massRemovalID}, f.Rule) {
			continue
		}
		if f.Rule == massRemovalID && h.remembersInstancesOf(&f) {
			continue // What is still gone was told from the catalog as it is now, whatever came between.
		}
		start := p.Now.Add(-p.churnSettings(f.Rule).Window)
		uncounted := func(t *trail) bool {
			return slices.ContainsFunc(t.changes, func(c *catalog.Change) bool {
				return !seenLive(c) && c.Time.After(lookStart) && c.Time.After(start) && (c.Type == catalog.Changed) == (f.Rule == rewriteChurnID)
			})
		}
		if h.gapSince(f.Scope, start) || slices.ContainsFunc(h.trailsOf(&f), uncounted) {
			p.hold(id)
		}
	}
}

func (h *changeIndex) remembersInstancesOf(f *finding.Finding) bool {
	return !slices.ContainsFunc(f.Instances, func(i finding.Instance) bool {
		return !slices.ContainsFunc(h.byNode[nodeIn(f.Scope, i.Node)], func(t *trail) bool { return t.id == i.ID })
	})
}

// trailsOf gives the histories of the finding's subject.
func (h *changeIndex) trailsOf(f *finding.Finding) []*trail {
	key := catalog.ServiceKey{Scope: f.Scope, Name: f.Service}
	switch {
	case f.Kind != "":
		if t := h.byKey[trailKey{ServiceKey: key, kind: f.Kind}]; t != nil {
			return []*trail{t}
		}
		return nil
	case f.Service != "":
		return h.byService[key]
	}
	return h.byNode[nodeIn(f.Scope, f.Node)]
}

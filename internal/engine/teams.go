package engine

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/owner"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/spec"
)

// silencePeriod is how often an engine that follows the catalog looks for silences that have begun or ended.
const silencePeriod = 2 * time.Second

func (e *Engine) learnOwners(expectations []*spec.Set, now time.Time) {
	e.owners.Learn(owner.Evidence{
		Snapshot: e.snapshot, Specs: expectations, Masker: e.masker,
		Open: e.state.Open, Now: now, ExpireBefore: e.expireBefore(),
	})
}

// readSilences takes those that hold now from the state file, and reports whether they have changed.
func (e *Engine) readSilences(ctx context.Context) (changed bool) {
	if e.storage.store == nil {
		return false
	}
	silences, err := e.storage.store.Silences(context.WithoutCancel(ctx), cmp.Or(e.storage.aheadUntil, e.clock.now()))
	if err != nil {
		return false // The last ones stay. A file that cannot be read fails the commit too, which says so.
	}
	changed = !slices.Equal(silences, e.silences)
	e.silences = silences
	return changed
}

// waivers gives those of the config first, as they outlast the silences.
func (e *Engine) waivers() []finding.Waiver {
	waivers := slices.Clone(e.config.Waivers)
	for _, silence := range e.silences {
		silence.Reason = e.masker.Text(silence.Reason)
		waivers = append(waivers, silence.Waiver())
	}
	return waivers
}

// describeForTeams adds where findings are silenced, and that some reach nobody.
func (e *Engine) describeForTeams(report *finding.Result, u *lifecycle.Update) {
	if path := e.StatePath(); path != "" {
		report.StateFile, _ = filepath.Abs(path) // The file was opened by its absolute path.
	}
	report.Notices = append(report.Notices, e.dispatcher.Notices()...)
	if err := e.dispatcher.Unrouted(u); err != nil {
		report.Notices = append(report.Notices, err.Error())
	}
}

// narrow gives the part of a report that the selectors pick.
func (e *Engine) narrow(whole *finding.Result, only finding.Selectors) *finding.Result {
	if len(only) == 0 {
		return whole
	}
	report := lifecycle.Narrow(whole, only.Matcher(), e.owners.Of)
	others := phrase.Count(len(whole.Findings)-len(report.Findings), "other finding")
	notice := "this report is narrowed to " + only.Describe() + ", and leaves out " + others
	report.Notices = append(slices.Clip(report.Notices), notice)
	report.Unchecked = slices.Clip(report.Unchecked)
	e.refuseUnknownNames(report, only)
	return report
}

// refuseUnknownNames keeps a misspelt name from passing for one with no findings.
func (e *Engine) refuseUnknownNames(report *finding.Result, only finding.Selectors) {
	owners, services := e.owners.Names(), e.knownServices()
	refused := map[string]bool{}
	refuse := func(what, glob string, known []string) {
		what += " " + strconv.Quote(glob)
		if glob != "" && !refused[what] && !slices.ContainsFunc(known, finding.GlobTest(glob)) {
			refused[what] = true
			report.Fail(what, "nothing in the catalog, the specs or the config has such a name")
		}
	}
	for _, s := range only {
		refuse("the owner", s.Owner, owners)
		refuse("the service", s.Service, services)
	}
}

// knownServices names those that are registered, declared, found at fault or lately changed.
func (e *Engine) knownServices() (names []string) {
	for key := range e.snapshot.Services {
		names = append(names, key.Name)
	}
	for key := range e.snapshot.Entries {
		names = append(names, key.Name)
	}
	for _, set := range e.expected {
		for _, service := range set.Services {
			names = append(names, service.Name.String())
		}
	}
	for _, findings := range []map[string]*finding.Finding{e.state.Open, e.state.Pending} {
		for _, f := range findings {
			names = append(names, f.Service)
		}
	}
	for at := range e.recorder.Changes {
		names = append(names, e.recorder.Changes[at].Service)
	}
	return names
}

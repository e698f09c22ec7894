package lifecycle

import (
	"fmt"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// SiteView is how a site has been seen.
type SiteView struct {
	// Best is the widest view that there has been within retention, and BestAt when it was last so.
	Best   catalog.Visibility `json:"best"`
	BestAt time.Time          `json:"best_at"`
	ReadAt time.Time          `json:"read_at"`
}

// allOfConsul stands for a site's name while no site has ever been named.
const allOfConsul = ""

func siteName(scope catalog.Scope) string { return scope.Datacenter + "/" + scope.Partition }

// SiteScope gives the scope that a key of State.Sites stands for.
func SiteScope(name string) catalog.Scope {
	datacenter, partition, _ := strings.Cut(name, "/")
	return catalog.Scope{Datacenter: datacenter, Partition: partition}
}

func sightID(site string) string { return finding.SightLost + ":" + site }

// raiseAlarms opens, keeps and closes the findings about the auditor's own view.
func (s *step) raiseAlarms() {
	s.noteSites()
	for site, why := range s.lostSites() {
		s.admit(&finding.Found{Finding: finding.Finding{
			ID: sightID(site), Rule: finding.SightLost, Severity: finding.Error, Scope: SiteScope(site),
			Message: "Lost sight of Consul. " + why,
			Advice:  "Nothing there is checked or resolved until it can be read again.",
		}})
	}
	s.muteNarrowViews()

	var reasons []string
	if s.Trouble != nil {
		reasons = append(reasons, s.Trouble.Error())
	}
	if s.Outcome.Coverage.ReadAny() {
		reasons = append(reasons, s.failuresBeyondSites()...)
	}
	if s.Trouble != nil {
		s.Report.Fail("the state file", s.Trouble.Error())
	}
	if len(reasons) > 0 {
		s.admit(&finding.Found{Finding: Incomplete(reasons...)})
	}

	for id, earlier := range s.previous.Open {
		if earlier.IsAlarm() && s.found[id] == nil {
			s.carryOver(earlier, s.verdictOnAlarm(earlier))
		}
	}
}

// Incomplete makes the alarm that says that the audit is broken.
func Incomplete(reasons ...string) finding.Finding {
	return finding.Finding{
		ID: finding.AuditIncomplete, Rule: finding.AuditIncomplete, Severity: finding.Error,
		Message: "The audit is incomplete. " + firstReasons(reasons),
		Advice:  "What could not be read is not checked, and what could not be recorded may be told again.",
	}
}

func (s *step) noteSites() {
	s.Sites = s.previous.Sites
	sites := s.Outcome.Coverage.Sites
	if len(sites) == 0 {
		return
	}
	s.Sites = make(map[string]SiteView, len(sites))
	for at := range sites {
		site := &sites[at]
		name := siteName(site.Scope())
		view, known := s.previous.Sites[name]
		if !known || site.Visibility <= view.Best || view.BestAt.Before(s.ExpireBefore) {
			view.Best = site.Visibility
			view.BestAt = s.Now
		}
		if site.Readable() {
			view.ReadAt = s.Now
		}
		s.Sites[name] = view
	}
}

// lostSites says of each site that cannot be read, or is narrower than it was, why that is.
func (s *step) lostSites() map[string]string {
	coverage := s.Outcome.Coverage
	// An outage is one alarm, whether or not the names of the sites can be learnt during it.
	isToldAsOne := len(s.Sites) == 0 || s.previous.Open[sightID(allOfConsul)] != nil
	if !coverage.ReadAny() && isToldAsOne {
		why := coverage.Unreachable
		if len(coverage.Sites) > 0 {
			why = coverage.Sites[0].Why
		}
		return map[string]string{allOfConsul: why}
	}
	lost := map[string]string{}
	for name, view := range s.Sites {
		switch site := coverage.Site(SiteScope(name)); {
		case site == nil:
			lost[name] = coverage.Unreachable
		case site.Visibility >= catalog.Partial || site.Visibility > view.Best:
			lost[name] = site.Why
		}
	}
	return lost
}

// muteNarrowViews keeps a view that has narrowed from being told twice.
// A team that has waived a narrow view hears once that it narrowed, and is not reminded.
func (s *step) muteNarrowViews() {
	for id, found := range s.found {
		if !found.NarrowView || s.Open[id] == nil {
			continue
		}
		alarmID := sightID(siteName(found.Scope))
		if s.found[alarmID] == nil {
			continue
		}
		s.Open[id].Muted = true
		s.Open[alarmID].NoReminder = isWaived(s.Open[id]) && s.Outcome.Coverage.Site(found.Scope).Visibility < catalog.Partial
	}
}

// failuresBeyondSites lists what could not be read, apart from what the state of a site accounts for.
func (s *step) failuresBeyondSites() []string {
	var reasons []string
	for _, u := range s.Report.Unchecked {
		if u.Failure && !u.Unanswered && u.Site == (catalog.Scope{}) {
			reasons = append(reasons, u.What+": "+u.Why)
		}
	}
	return reasons
}

func (s *step) verdictOnAlarm(alarm *finding.Finding) finding.Verdict {
	coverage := s.Outcome.Coverage
	if !coverage.ReadAny() {
		return finding.Verdict{Reason: "Consul could not be read"}
	}
	if alarm.Datacenter != "" && coverage.Site(alarm.Scope) == nil {
		return finding.Verdict{Decision: finding.NotAsked, Reason: "it is no longer audited"}
	}
	for _, u := range s.Report.Unchecked {
		if u.Unanswered && alarm.Rule == finding.AuditIncomplete {
			return finding.Verdict{Reason: u.What + ": " + u.Why}
		}
	}
	return finding.Verdict{Decision: finding.FoundRight}
}

func firstReasons(reasons []string) string {
	const named = 3
	text := strings.Join(reasons[:min(len(reasons), named)], "; ")
	if len(reasons) > named {
		text += fmt.Sprintf("; and %d more", len(reasons)-named)
	}
	return text
}

package engine_test

import (
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/testenv"
)

// round lets the audit see the world for longer than the hold, and than any pause after a failed delivery.
// It checks the report and the receivers, and gives both.
func (m *model) round() (findings, heard []string) {
	var report *finding.Result
	if m.server != nil {
		pause := 2 * m.Hold
		if m.recovered {
			pause += 10 * minute
		}
		report = m.server.After(pause).Report
	} else {
		// A scan does not stay for the hold of what is silenced, so it takes two to see that last.
		if slices.ContainsFunc(modelServices, func(service string) bool { return m.silenced[service] && m.drifted[service] }) {
			time.Sleep(minute)
			m.Scan(0)
		}
		time.Sleep(minute)
		report = m.Scan(0).Result
	}
	m.recovered = false
	var wantFindings, wantHeard, wantPaging []string
	for _, service := range modelServices {
		wantFindings = append(wantFindings, m.stepFinding(service)...)
		wantPaging = append(wantPaging, m.stepPaging(service)...)
	}
	for team, c := range m.channels {
		for _, service := range modelServices {
			wantHeard = append(wantHeard, m.stepAlert(team, service)...)
		}
		for _, line := range c.Heard() {
			heard = append(heard, modelTeams[team]+": "+line)
		}
	}
	isDrift := func(line string) bool { return strings.Contains(line, "tag-drift") }
	findings = enginetest.Brief(slices.Concat(report.Findings, report.Waived))
	testenv.Same(m.t, sortedWhere(findings, isDrift), sortedWhere(wantFindings, isDrift))
	testenv.Same(m.t, sortedWhere(heard, isDrift), sortedWhere(wantHeard, isDrift))
	if !m.alertmanagerDown {
		testenv.Same(m.t, sortedWhere(m.alertmanager.Firing(), isDrift), sortedWhere(wantPaging, isDrift))
	}
	for _, f := range slices.Concat(report.Findings, report.Waived) {
		if f.Rule == "tag-drift" {
			testenv.Same(m.t, f.Owner, modelTeams[m.seenTeam[f.Service]])
			testenv.Same(m.t, f.WaivedFor != "", m.isSetAside(f.Service))
		}
	}
	testenv.Same(m.t, report.Complete, !slices.ContainsFunc(modelServices, func(service string) bool { return !m.canCheck(service) }))
	return sortedWhere(findings, func(string) bool { return true }), sortedWhere(heard, func(string) bool { return true })
}

func sortedWhere(lines []string, keep func(string) bool) []string {
	return slices.DeleteFunc(slices.Sorted(slices.Values(lines)), func(line string) bool { return !keep(line) })
}

func (m *model) stepFinding(service string) []string {
	if !m.consulAway && !m.hidden[service] {
		m.seenTeam[service] = m.team[service]
	}
	if m.canCheck(service) {
		m.open[service] = m.drifted[service]
		m.unsilenced[service] = false
	}
	switch {
	case !m.open[service]:
		return nil
	case !m.canCheck(service):
		return []string{"tag-drift " + service + " (unchecked)"}
	}
	return []string{"tag-drift " + service}
}

// isBelieved reports whether an open finding may be announced. What only a silence kept back needs no new check.
func (m *model) isBelieved(service string) bool { return m.canCheck(service) || m.unsilenced[service] }

// stepPaging gives the service's alert in Alertmanager: one, under its present owner.
func (m *model) stepPaging(service string) []string {
	m.paging[service] = m.open[service] && !m.isSetAside(service) && (m.paging[service] || m.isBelieved(service))
	if !m.paging[service] {
		return nil
	}
	return []string{strings.TrimSpace("error tag-drift " + service + " " + modelTeams[m.seenTeam[service]])}
}

// stepAlert gives what one team's channel hears. It hears of a finding once while that is its own, and then of its end.
func (m *model) stepAlert(team int, service string) []string {
	c := m.channels[team]
	switch {
	case m.open[service] && m.isSetAside(service):
		c.due[service] = false
	case m.open[service] && m.isBelieved(service):
		c.due[service] = m.seenTeam[service] == team && !c.told[service]
	}
	var reason string
	switch {
	case c.down:
		return nil
	case c.due[service] && m.open[service]:
		reason = "opened"
	case c.due[service]:
		reason = "missed"
	case c.told[service] && !m.open[service]:
		reason = "resolved"
	default:
		return nil
	}
	c.due[service] = false
	c.told[service] = m.open[service]
	return []string{modelTeams[team] + ": " + reason + " tag-drift " + service}
}

package engine_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/testenv"
)

var (
	modelRuns     = flag.Int("model.runs", 20, "number of seeds for the model test")
	modelServices = []string{"api", "db", "web"}
	kindsOfMove   = []string{"drift", "drift", "drift", "drift", "waiver", "hide", "break file", "outage", "slack", "restart", "blip"}
)

// world is the truth in one round. Each service has a spec file of its own.
type world struct {
	drifted, waived, hidden, fileBroken map[string]bool
	consulAway, slackDown               bool
}

func (w *world) canCheck(service string) bool {
	return !w.consulAway && !w.hidden[service] && !w.fileBroken[service]
}

// move is one thing that happens between two rounds.
type move struct{ what, service string }

// model plays moves against one audit, and knows what its receiver must have been told.
type model struct {
	*enginetest.Audit
	t *testing.T
	world
	// server is nil for an audit that is run from cron.
	server *enginetest.Server
	// open holds the services with an open finding, due those owed an opening, and told those that the receiver thinks open.
	open, due, told map[string]bool
}

func newModel(t *testing.T, a *enginetest.Audit) *model {
	m := &model{Audit: a, t: t}
	for _, set := range []*map[string]bool{&m.drifted, &m.waived, &m.hidden, &m.fileBroken, &m.open, &m.due, &m.told} {
		*set = map[string]bool{}
	}
	for _, service := range modelServices {
		m.register(service, false)
		m.writeSpec(service)
	}
	return m
}

func (m *model) register(service string, drifted bool) {
	// A new tag each time, or the changes would be churn.
	tag := fmt.Sprint("right-", time.Now().UnixNano())
	if drifted {
		tag = fmt.Sprint("wrong-", time.Now().UnixNano())
	}
	m.Cluster.Put(instance(service, tag))
}

func (m *model) writeSpec(service string) {
	text := fmt.Sprintf(`services: [{name: %s, tags: ["right-${n}"]}]`, service)
	if m.fileBroken[service] {
		text = ""
	}
	m.WriteSpec(service+".yaml", text)
}

func (m *model) play(move move) {
	service := move.service
	switch move.what {
	case "drift":
		m.drifted[service] = !m.drifted[service]
		m.register(service, m.drifted[service])
	case "blip":
		// A fault that is over within the hold is nobody's news.
		if !m.drifted[service] && !m.open[service] {
			m.register(service, true)
			time.Sleep(m.Hold / 2)
			m.register(service, false)
		}
	case "hide":
		m.hidden[service] = !m.hidden[service]
		m.hide()
	case "break file":
		m.fileBroken[service] = !m.fileBroken[service]
		m.writeSpec(service)
	case "outage":
		m.consulAway = !m.consulAway
		m.Cluster.SetAway(m.consulAway)
	case "slack":
		m.slackDown = !m.slackDown
		m.Receiver.SetDown(m.slackDown)
	case "waiver":
		m.waived[service] = !m.waived[service]
		m.waive()
		m.restart()
	case "restart":
		m.restart()
	}
}

func (m *model) hide() {
	hidden := slices.DeleteFunc(slices.Clone(modelServices), func(service string) bool { return !m.hidden[service] })
	if len(hidden) == 0 {
		m.Cluster.Hide(nil)
		return
	}
	m.Cluster.Hide(func(i *catalog.Instance) bool { return slices.Contains(hidden, i.Service) })
}

func (m *model) waive() {
	m.Settings.Waivers = nil
	for _, service := range modelServices {
		if m.waived[service] {
			m.Settings.Waivers = append(m.Settings.Waivers, finding.Waiver{Selector: finding.Selector{Service: service}, Reason: "known"})
		}
	}
}

func (m *model) restart() {
	if m.server != nil {
		m.server.Stop()
		m.server = m.Serve()
	}
}

// round lets the audit see the world for longer than the hold, and than any pause after a failed delivery.
// It checks the report and the receiver, and gives both.
func (m *model) round() (findings, heard []string) {
	var report *finding.Result
	if m.server != nil {
		pause := 2 * m.Hold
		if !m.slackDown && m.server.After(0).NotifyErr != nil {
			pause += 10 * minute
		}
		report = m.server.After(pause).Report
	} else {
		time.Sleep(minute)
		report = m.Scan(0).Result
	}
	var wantFindings, wantHeard []string
	for _, service := range modelServices {
		wantFindings = append(wantFindings, m.stepFinding(service)...)
		wantHeard = append(wantHeard, m.stepAlert(service)...)
	}
	isDrift := func(line string) bool { return strings.Contains(line, "tag-drift") }
	findings = enginetest.Brief(slices.Concat(report.Findings, report.Waived))
	heard = m.Receiver.Heard()
	testenv.Same(m.t, sortedWhere(findings, isDrift), sortedWhere(wantFindings, isDrift))
	testenv.Same(m.t, sortedWhere(heard, isDrift), sortedWhere(wantHeard, isDrift))
	testenv.Same(m.t, report.Complete, !slices.ContainsFunc(modelServices, func(service string) bool { return !m.canCheck(service) }))
	return sortedWhere(findings, func(string) bool { return true }), sortedWhere(heard, func(string) bool { return true })
}

func sortedWhere(lines []string, keep func(string) bool) []string {
	return slices.DeleteFunc(slices.Sorted(slices.Values(lines)), func(line string) bool { return !keep(line) })
}

func (m *model) stepFinding(service string) []string {
	if m.canCheck(service) {
		m.open[service] = m.drifted[service]
	}
	switch {
	case !m.open[service]:
		return nil
	case !m.canCheck(service):
		return []string{"tag-drift " + service + " (unchecked)"}
	}
	return []string{"tag-drift " + service}
}

func (m *model) stepAlert(service string) []string {
	switch {
	case m.open[service] && m.waived[service]:
		m.due[service] = false
	case m.open[service] && m.canCheck(service) && !m.told[service]:
		m.due[service] = true
	}
	var reason string
	switch {
	case m.slackDown:
		return nil
	case m.due[service] && m.open[service]:
		reason = "opened"
	case m.due[service]:
		reason = "missed"
	case m.told[service] && !m.open[service]:
		reason = "resolved"
	default:
		return nil
	}
	m.due[service] = false
	m.told[service] = m.open[service]
	return []string{reason + " tag-drift " + service}
}

// transcript plays the moves, and gives what was reported and heard after each.
func transcript(t *testing.T, moves []move, serves bool) (lines []string) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.Hold = 10 * second
		m := newModel(t, a)
		if serves {
			m.server = a.Serve()
			defer func() { m.server.Stop() }()
		}
		m.round()
		for _, move := range moves {
			t.Log("serves:", serves, move)
			m.play(move)
			findings, heard := m.round()
			lines = append(lines, fmt.Sprint(move, findings, heard))
		}
	})
	return lines
}

func TestScanAndServeAgreeWithTheTruthAndEachOther(t *testing.T) {
	for seed := range *modelRuns {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			moves := make([]move, 16)
			for at := range moves {
				moves[at] = move{kindsOfMove[random.IntN(len(kindsOfMove))], modelServices[random.IntN(len(modelServices))]}
			}
			testenv.Same(t, transcript(t, moves, true), transcript(t, moves, false))
		})
	}
}

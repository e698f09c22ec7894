package engine_test

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/testenv"
)

var (
	modelRuns     = flag.Int("model.runs", 0, "number of seeds for each model; 0 is 12, or 1 with -short")
	modelServices = []string{"api", "db", "web"}
	kindsOfMove   = []string{
		"drift", "drift", "drift", "drift", "owner", "owner", "waiver", "silence",
		"hide", "break file", "outage", "slack", "alertmanager", "restart", "blip",
	}
	// modelTeams each have a route, but for the first, whose findings go to the default receiver.
	modelTeams = []string{"", "red", "blue"}
)

func modelSeeds() int {
	if testing.Short() {
		return cmp.Or(*modelRuns, 1)
	}
	return cmp.Or(*modelRuns, 12)
}

// world is the truth in one round. Each service has a spec file of its own.
type world struct {
	drifted, waived, silenced, hidden, fileBroken map[string]bool
	// team is the index of the team that each service's meta names.
	team       map[string]int
	consulAway bool
}

func (w *world) canCheck(service string) bool {
	return !w.consulAway && !w.hidden[service] && !w.fileBroken[service]
}

func (w *world) isSetAside(service string) bool { return w.waived[service] || w.silenced[service] }

// move is one thing that happens between two rounds.
type move struct{ what, service string }

// channel is a receiver of messages, with what it must have been told.
type channel struct {
	*enginetest.Receiver
	down bool
	// due holds the services of which it is owed an opening, and told those that it thinks open.
	due, told map[string]bool
}

// model plays moves against one audit, and knows what each receiver must have been told.
type model struct {
	*enginetest.Audit
	t *testing.T
	world
	// server is nil for an audit that is run from cron.
	server *enginetest.Server
	// open holds the services with an open finding, and paging those whose alert Alertmanager must hold.
	open, paging map[string]bool
	// unsilenced holds those whose silence has ended since they could last be checked.
	unsilenced map[string]bool
	// seenTeam is each service's team as the audit last saw it.
	seenTeam map[string]int
	// channels are in the order of modelTeams.
	channels         []*channel
	alertmanager     *enginetest.Mirror
	alertmanagerDown bool
	// recovered is true if a receiver has come back since the last round.
	recovered bool
}

func newModel(t *testing.T, a *enginetest.Audit) *model {
	m := &model{Audit: a, t: t, world: world{team: map[string]int{}}, seenTeam: map[string]int{}, alertmanager: &enginetest.Mirror{}}
	for _, set := range []*map[string]bool{&m.drifted, &m.waived, &m.silenced, &m.hidden, &m.fileBroken, &m.open, &m.paging, &m.unsilenced} {
		*set = map[string]bool{}
	}
	a.Settings.Owners.Keys = []string{"team"}
	// A service that goes round the teams is churn, of which cron and serve see different amounts.
	a.Settings.Audit.Rules = map[string]audit.RuleSettings{"rewrite-churn": {Off: true}}
	n := &a.Settings.Notify
	n.Integrations = []notify.Integration{{Key: "alertmanager", Receiver: m.alertmanager, Mirrors: true}}
	for _, team := range modelTeams {
		c := &channel{Receiver: a.Receiver, due: map[string]bool{}, told: map[string]bool{}}
		if team != "" {
			c.Receiver = &enginetest.Receiver{}
			n.Integrations = append(n.Integrations, notify.Integration{Key: team, Receiver: c.Receiver, RoutedOnly: true})
			n.Routes = append(n.Routes, notify.Route{Selector: finding.Selector{Owner: team}, Receivers: []string{team}})
		}
		m.channels = append(m.channels, c)
	}
	for at, service := range modelServices {
		m.team[service] = at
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
	i := instance(service, tag)
	i.Meta = map[string]string{"team": modelTeams[m.team[service]]}
	m.Cluster.Put(i)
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
	case "owner":
		m.team[service] = (m.team[service] + 1) % len(modelTeams)
		m.register(service, m.drifted[service])
	case "silence":
		m.silenced[service] = !m.silenced[service]
		m.unsilenced[service] = !m.silenced[service] && !m.waived[service]
		m.silence(service)
	case "blip":
		// A fault that is over within the hold is nobody's news.
		if !m.drifted[service] && !m.open[service] && !slices.ContainsFunc(m.channels, func(c *channel) bool { return c.due[service] }) {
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
		c := m.channels[m.team[service]]
		c.down = !c.down
		c.SetDown(c.down)
		m.recovered = !c.down
	case "alertmanager":
		m.alertmanagerDown = !m.alertmanagerDown
		m.alertmanager.SetDown(m.alertmanagerDown)
		m.recovered = !m.alertmanagerDown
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

// silence needs no restart.
func (m *model) silence(service string) {
	if m.silenced[service] {
		m.Silence(service, 24*hour)
	} else {
		m.EndSilence(service)
	}
}

func (m *model) restart() {
	if m.server != nil {
		m.server.Stop()
		m.server = m.Serve()
	}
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
	for seed := range modelSeeds() {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			moves := make([]move, 20)
			for at := range moves {
				moves[at] = move{kindsOfMove[random.IntN(len(kindsOfMove))], modelServices[random.IntN(len(modelServices))]}
			}
			testenv.Same(t, transcript(t, moves, true), transcript(t, moves, false))
		})
	}
}

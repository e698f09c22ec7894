package web

import (
	"fmt"
	"html"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/owner"
	"consul-auditor/internal/report"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/timeline"
)

// write is what a test did to the cluster, and so what the timeline must hold.
type write struct {
	at                time.Time
	kind              catalog.ChangeType
	service, node, id string
}

func (w write) String() string {
	return fmt.Sprintf("%s %s %s on %s", w.at.UTC().Format(time.TimeOnly), w.kind, w.id, w.node)
}

var teamOf = map[string]string{"pay-api": "payments", "pay-db": "payments", "web": "shop", "cache": ""}

// playAtRandom registers, rewrites, breaks, replaces and removes instances, often many at one instant.
func playAtRandom(random *rand.Rand, cluster *enginetest.Cluster) (writes []write) {
	var running []catalog.Instance
	health := map[string]catalog.Health{}
	note := func(kind catalog.ChangeType, i catalog.Instance) {
		writes = append(writes, write{time.Now(), kind, i.Service, i.Node, i.ID})
	}
	add := func(service string, count, version int) {
		added := make([]catalog.Instance, count)
		for n := range added {
			added[n] = instance(service, fmt.Sprint(service, "-", len(writes)), fmt.Sprint("version=", version))
			added[n].Node = fmt.Sprint("n", random.IntN(3))
			note(catalog.Registered, added[n])
		}
		cluster.Put(added...)
		running = append(running, added...)
	}
	remove := func(at int) {
		cluster.Remove(running[at])
		note(catalog.Deregistered, running[at])
		running = slices.Delete(running, at, at+1)
	}
	add("web", 25, 0)
	for round := range 70 {
		pass(time.Duration(1+random.IntN(20)) * time.Second)
		at := random.IntN(len(running))
		switch i := running[at]; random.IntN(6) {
		case 0:
			add([]string{"pay-api", "pay-db", "web", "cache"}[random.IntN(4)], 1+random.IntN(12), 0)
		case 1:
			i.Port = round + 1
			cluster.Put(i)
			note(catalog.Changed, i)
			if health[i.ID] == catalog.Critical { // Put drops the check.
				note(catalog.HealthChanged, i)
			}
			delete(health, i.ID)
		case 2:
			health[i.ID] = map[bool]catalog.Health{true: catalog.Passing, false: catalog.Critical}[health[i.ID] == catalog.Critical]
			cluster.SetHealth(i, health[i.ID])
			note(catalog.HealthChanged, i)
		case 3:
			remove(at)
		default:
			add(i.Service, 1, 1)
			remove(at)
		}
	}
	pass(time.Minute)
	return writes
}

// narrowAtRandom gives a query, and the writes that it asks for.
func narrowAtRandom(random *rand.Rand, writes []write) (query url.Values, want []string) {
	query = url.Values{}
	writes = slices.Clone(writes)
	like, other := writes[random.IntN(len(writes))], writes[random.IntN(len(writes))]
	sometimes := func(key, value string, fits func(write) bool) {
		if value != "" && random.IntN(4) == 0 {
			query.Set(key, value)
			writes = slices.DeleteFunc(writes, func(w write) bool { return !fits(w) })
		}
	}
	sometimes("service", strings.ToUpper(like.service), func(w write) bool { return w.service == like.service })
	sometimes("owner", teamOf[like.service], func(w write) bool { return teamOf[w.service] == teamOf[like.service] })
	sometimes("node", like.node, func(w write) bool { return w.node == like.node })
	sometimes("type", string(like.kind), func(w write) bool { return w.kind == like.kind })
	if other.at.Before(like.at) {
		sometimes("since", other.at.UTC().Format(time.TimeOnly), func(w write) bool { return !w.at.Before(other.at) })
		sometimes("until", like.at.UTC().Format(time.DateTime)+" UTC", func(w write) bool { return !w.at.After(like.at) })
	} else {
		sometimes("instance", like.id, func(w write) bool { return w.id == like.id })
	}
	sometimes("fold", "no", func(write) bool { return true })
	for _, w := range writes {
		want = append(want, w.String())
	}
	slices.Sort(want)
	return query, want
}

var (
	changeLine  = regexp.MustCompile(`(\d\d:\d\d:\d\d)Z (registered|deregistered|changed|health) (?:\S+ )?(\S+ on n\d)`)
	findingLine = regexp.MustCompile(`id="(at-\d+\.3\.[^"]+)"`)
)

// linesOn lists the changes of instances on a page, and the places of its turns of findings.
func linesOn(page answer) (changes, turns []string) {
	for _, match := range changeLine.FindAllStringSubmatch(page.text("events"), -1) {
		changes = append(changes, strings.Join(match[1:], " "))
	}
	for _, match := range findingLine.FindAllStringSubmatch(page.body, -1) {
		turns = append(turns, match[1])
	}
	return changes, turns
}

// walk follows one link for as long as there is one. It gives all that it met, in order, and the last page's query.
func (s *site) walk(query, link string) (changes, turns []string, last string) {
	for pages := 0; query != ""; pages++ {
		page := s.says("/changes"+query, http.StatusOK)
		moreChanges, moreTurns := linesOn(page)
		changes = append(changes, moreChanges...)
		turns = append(turns, moreTurns...)
		last, query = query, page.link(link)
		if pages > 1000 {
			s.t.Fatalf("the pages do not end: %s", query)
		}
	}
	slices.Sort(changes)
	slices.Sort(turns)
	return changes, turns, last
}

func TestPagingMeetsEveryChangeOnce(t *testing.T) {
	testenv.Slow(t)
	for seed := range uint64(4) {
		enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
			random := rand.New(rand.NewPCG(seed, 0))
			a.Settings.Owners.Rules = []owner.Rule{
				{Selector: finding.Selector{Service: "pay-*"}, Owner: "payments"}, {Selector: finding.Selector{Service: "web"}, Owner: "shop"},
			}
			// A team with very many services is read in another way.
			for n := range 800 * int(seed%2) {
				idle := owner.Rule{Selector: finding.Selector{Service: fmt.Sprint("idle-", n)}, Owner: "shop"}
				a.Settings.Owners.Rules = append(a.Settings.Owners.Rules, idle)
			}
			a.WriteSpec("spec.yaml", "services: [{name: web, tags: [version=1]}, {name: pay-api, port: 1}, {name: pay-db, count: 3}]")
			s := serveSite(t, a, true)
			defer s.stop()
			writes := playAtRandom(random, a.Cluster)
			withPagesOf := func(size pageSize) {
				s.handler = routes(Config{Feed: s.feed, State: s.state, Log: slog.Default(), pageSize: size})
			}
			for range 12 {
				query, want := narrowAtRandom(random, writes)
				// A page this small shows every change of its deploys in place.
				size := pageSize{lines: 1 + random.IntN(9), changes: 2 + random.IntN(9)}
				t.Logf("seed %d, %+v: %s", seed, size, query.Encode())
				withPagesOf(pageSize{lines: 10_000, changes: 10_000})
				_, allTurns := linesOn(s.get("/changes?" + query.Encode()))
				slices.Sort(allTurns)

				withPagesOf(size)
				changes, turns, oldest := s.walk("?"+query.Encode(), "Earlier")
				testenv.Same(t, changes, want)
				testenv.Same(t, turns, allTurns)
				changes, turns, _ = s.walk(oldest, "Later")
				testenv.Same(t, changes, want)
				testenv.Same(t, turns, allTurns)
			}
		})
	}
}

func TestChangesHoldsFindingsSilencesAndGaps(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.WriteSpec("spec.yaml", "services: [{name: web, tags: [good]}]")
		a.Cluster.Put(instance("web", "web-1", "good"), instance("db", "db-1"))
		s := serveSite(t, a, true)
		defer s.stop()
		a.Cluster.Put(instance("web", "web-1", "bad"))
		pass(time.Minute)
		a.Silence("web", time.Minute)
		pass(2 * time.Minute)
		a.Cluster.SetAway(true)
		pass(time.Minute)
		a.Cluster.SetAway(false)
		pass(time.Minute)

		words := func(query string) string {
			page := s.says("/changes?since=00:01"+query, http.StatusOK)
			return strings.Join(regexp.MustCompile(`\b(changed|opened|silenced|unsilenced|gap)\b`).FindAllString(page.text("events"), -1), " ")
		}
		testenv.Same(t, words("&service=web"), "gap unsilenced silenced opened changed")
		testenv.Same(t, words("&service=db"), "gap")
		testenv.Same(t, words("&type=silence"), "gap unsilenced silenced")
		testenv.Same(t, words("&until=00:01:00"), "opened changed")

		s.says("/changes?type=odd", http.StatusBadRequest, "“odd” is not one of the types")
		s.says("/changes?before=odd", http.StatusBadRequest, "no place in the timeline")
		s.says("/changes?since=teatime", http.StatusBadRequest, "“teatime” is not a time")
		const hostile = `"><img src=x>' OR 1=1 --`
		pages := []answer{s.says("/changes?"+url.Values{"owner": {hostile}}.Encode(), http.StatusBadRequest, "knows no team")}
		for _, key := range []string{"service", "node", "instance"} {
			pages = append(pages, s.says("/changes?"+url.Values{key: {hostile}}.Encode(), http.StatusOK, "No change was seen"))
		}
		for _, page := range pages {
			testenv.Contains(t, html.UnescapeString(page.body), hostile)
			lacks(t, page.body, "<img")
		}
	})
}

func TestFindingIsInTheTimelineOfEachServiceThatItHurt(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.Cluster.SetAgent("n1", catalog.Passing)
		apart := catalog.Instance{Service: "apart", Node: "n2"}
		a.Cluster.Put(instance("Web", "web-1"), instance("db", "db-1"), apart)
		s := serveSite(t, a, true)
		defer s.stop()
		a.Cluster.SetAgent("n1", catalog.Critical)
		pass(10 * time.Minute)
		id := s.idOf("node-failed", "")
		testenv.Same(t, s.feed.latest.Load().Open[id].AffectedServices(), []string{"web", "db"})

		// The finding goes on without db, and stays in its past.
		a.Cluster.Put(catalog.Instance{Service: "db", Node: "n2", ID: "db-2"})
		a.Cluster.Remove(instance("db", "db-1"))
		pass(10 * time.Minute)
		testenv.Same(t, s.feed.latest.Load().Open[id].AffectedServices(), []string{"web"})
		a.Cluster.SetAgent("n1", catalog.Passing)
		pass(10 * time.Minute)

		for _, path := range []string{"/services/web", "/services/db", "/changes?service=WEB", "/changes?service=db"} {
			testenv.Contains(t, s.get(path).text("events"), "opened node n1 node-failed", "resolved node n1 node-failed")
		}
		lacks(t, s.get("/services/apart").text("timeline"), "node-failed")

		// The command "history" asks in this way.
		record, err := s.state.Timeline(t.Context(), timeline.Query{Service: "db", Type: timeline.TypeFinding})
		testenv.Must(t, err)
		var log strings.Builder
		testenv.Must(t, report.WriteLines(&log, report.Table, record.Lines(), report.Options{}))
		testenv.Contains(t, strings.Join(strings.Fields(log.String()), " "), "opened node n1 node-failed", "resolved node n1 node-failed")
	})
}

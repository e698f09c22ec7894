package engine_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/wait"
)

// These are the manual's figures.
const (
	mayBeLate      = 15 * time.Second
	startUpInAll   = 5 * time.Minute
	timeOfCronRuns = time.Minute
)

// sighting is a report, with when the look that led to it began and ended. For serve those are the same.
type sighting struct {
	*finding.Result
	began, ended time.Time
}

func TestWhatIsDownIsAnErrorAndWhatIsServedIsNot(t *testing.T) {
	for seed := range modelSeeds() {
		for _, mode := range []string{"serve", "scan"} {
			t.Run(fmt.Sprint("seed ", seed, " ", mode), func(t *testing.T) {
				t.Parallel()
				var plain, silenced int
				enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) { plain = playFleet(t, a, uint64(seed), mode, false) })
				if plain > 0 && mode == "serve" {
					enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) { silenced = playFleet(t, a, uint64(seed), mode, true) })
				}
				if silenced > plain {
					t.Errorf("%d alerts with silences, and %d without", silenced, plain)
				}
			})
		}
	}
}

// playFleet gives the number of alerts that were sent. With silences, it checks nothing else.
func playFleet(t *testing.T, a *enginetest.Audit, seed uint64, mode string, silences bool) (alerts int) {
	random := rand.New(rand.NewPCG(seed, 1))
	f := newFleet(a, map[string]int{"api": 1, "db": 2, "web": 3})
	moves := maps.Clone(operations)
	hasNomad, hasFile, hasFaults := seed%3 != 0, seed%3 != 1, seed%4 != 0
	if hasNomad {
		a.Nomad = f.nomad
		maps.Copy(moves, stops)
	}
	if hasFile {
		a.WriteSpec("spec.yaml", "services: [{name: api}, {name: db}, {name: web}]")
	}
	if hasFaults {
		maps.Copy(moves, faults)
	}
	inboxes := routeToTeams(a, "api", "db", "web")
	stop := observe(a, f, mode)
	f.pass(minute)
	names := slices.Sorted(maps.Keys(moves))
	for range 12 {
		name, j, node, n := names[random.IntN(len(names))], f.jobs[random.IntN(len(f.jobs))], fleetNodes[random.IntN(len(fleetNodes))], 1+random.IntN(4)
		t.Log(time.Now().Format(time.TimeOnly), name, j.name, node, n)
		moves[name](f, j, node, n)
		if silences && n == 1 {
			a.SilenceWhat(finding.Selector{Node: node}, 24*hour)
		} else if silences && n == 2 {
			a.SilenceWhat(finding.Selector{Service: j.name, Rule: "unhealthy-service"}, 24*hour)
		}
		if n == 4 && !silences && seed%5 == 0 {
			inboxes[j.name].failFor(minute)
		}
		f.pass(time.Duration(1+random.IntN(24)) * tick)
	}
	f.pass(startUpInAll + minute)
	for _, node := range fleetNodes {
		for _, j := range f.jobs {
			faults["repair"](f, j, node, 0)
		}
	}
	f.pass(20 * minute)
	sightings := stop()
	for _, box := range inboxes {
		alerts += box.count(notify.Opened)
	}
	if silences {
		return alerts
	}
	for _, j := range f.jobs {
		f.checkInbox(t, j.name, inboxes[j.name], sightings, a.Hold)
	}
	for _, s := range sightings {
		f.checkOutages(t, s, sightings, a.Hold)
		f.checkQuiet(t, s)
	}
	for at := 0; at < len(sightings); at += 1 + len(sightings)/10 {
		f.checkMechanisms(t, sightings[at])
	}
	for _, line := range a.Receiver.Heard() {
		if words := strings.Fields(line); len(words) == 3 && !f.harmed[words[2]] {
			t.Errorf("a false alert: %s", line)
		}
	}
	return alerts
}

// observe audits the fleet until the function that it gives is called.
func observe(a *enginetest.Audit, f *fleet, mode string) (stop func() []sighting) {
	var sightings []sighting
	if mode == "serve" {
		server := a.Serve()
		f.onTick = func() { sightings = append(sightings, sighting{server.After(0).Report, time.Now(), time.Now()}) }
		return func() []sighting {
			server.Stop()
			return sightings
		}
	}
	stopCron := wait.Background(context.Background(), func(ctx context.Context) {
		// Off the beat of the fleet, so that the order of the two is settled.
		for next := time.Now().Add(second); wait.Sleep(ctx, time.Until(next)) == nil; {
			began := time.Now()
			sightings = append(sightings, sighting{a.Scan(0).Result, began, time.Now()})
			for !next.After(time.Now()) {
				next = next.Add(timeOfCronRuns)
			}
		}
	})
	return func() []sighting {
		synctest.Wait()
		stopCron()
		return sightings
	}
}

// outageBefore gives the moments in which a service had been down without a break, up to a time.
func (f *fleet) outageBefore(service string, at time.Time) []moment {
	end, _ := slices.BinarySearchFunc(f.moments, at, func(m moment, at time.Time) int { return m.Compare(at) })
	start := end
	for start > 0 && f.moments[start-1].down[service] {
		start--
	}
	return f.moments[start:end]
}

// overdueOutage reports whether a service had been down for long enough to be known by the time of a sighting, and since when.
func (f *fleet) overdueOutage(service string, s sighting, all []sighting, hold time.Duration) (began time.Time, isOverdue bool) {
	outage := f.outageBefore(service, s.ended)
	if len(outage) == 0 || !outage[0].Before(s.began) {
		return time.Time{}, false
	}
	firstLook := all[slices.IndexFunc(all, func(look sighting) bool { return look.began.After(outage[0].Time) })].began
	due := firstLook.Add(hold)
	for _, m := range outage {
		if m.starting[service] && m.After(due) && m.Sub(firstLook) <= startUpInAll {
			due = m.Time
		}
	}
	return outage[0].Time, s.began.After(due.Add(mayBeLate))
}

// checkInbox wants a team to hear of each outage of its service once and on time, to hear of each end, and to hear of nothing else.
func (f *fleet) checkInbox(t *testing.T, service string, box *inbox, sightings []sighting, hold time.Duration) {
	for _, s := range sightings {
		began, isOverdue := f.overdueOutage(service, s, sightings, hold)
		if isOverdue && !box.knowsOfAnError(s.ended) && !box.failedAround(s.ended) {
			t.Fatalf("at %s, nobody has told %s that it is down since %s\n%s%s", s.ended.Format(time.TimeOnly), service, began.Format(time.TimeOnly), box, describe(s.Result))
		}
	}
	toldOf := map[time.Time]bool{}
	for _, l := range box.lines {
		if l.Service != service || !f.harmed[service] {
			t.Fatalf("%s was told of what is not its fault\n%s", service, box)
		}
		outage := f.outageBefore(service, l.at)
		if l.reason != notify.Opened || l.Severity != finding.Error || len(outage) == 0 {
			continue
		}
		if toldOf[outage[0].Time] {
			t.Fatalf("%s was told twice of its outage since %s\n%s", service, outage[0].Format(time.TimeOnly), box)
		}
		toldOf[outage[0].Time] = true
	}
	if box.knowsOfAnError(time.Now()) {
		t.Fatalf("%s never heard of the end\n%s", service, box)
	}
}

// checkOutages wants an error on each service that has been seen to be down for the hold.
func (f *fleet) checkOutages(t *testing.T, s sighting, all []sighting, hold time.Duration) {
	for _, j := range f.jobs {
		began, isOverdue := f.overdueOutage(j.name, s, all, hold)
		tellsOfIt := func(found finding.Finding) bool {
			_, explained, _ := strings.Cut(found.Message, "this also explains")
			isAboutIt := slices.ContainsFunc(found.Instances, func(i finding.Instance) bool { return strings.Contains(i.ID, "-"+j.name+"-") })
			namesIt := found.Service == j.name || isAboutIt || strings.Contains(explained, j.name)
			return namesIt && found.Severity == finding.Error
		}
		if isOverdue && !slices.ContainsFunc(s.Findings, tellsOfIt) {
			t.Fatalf("at %s, %s has been down since %s\n%s", s.ended.Format(time.TimeOnly), j.name, began.Format(time.TimeOnly), describe(s.Result))
		}
	}
}

// checkQuiet wants nothing above info on what no fault has touched.
func (f *fleet) checkQuiet(t *testing.T, s sighting) {
	for _, found := range s.Findings {
		subject := cmp.Or(found.Service, found.Node)
		isOfAFault := f.harmed[subject]
		if subject == "" {
			isOfAFault = len(f.harmed) > 0
		}
		// Without Nomad, nothing tells a restart by hand from an outage until the instance is back.
		isDown := len(f.outageBefore(subject, s.ended)) > 0
		if found.Severity > finding.Info && !isOfAFault && !isDown {
			t.Fatalf("at %s, a false alarm\n%s", s.ended.Format(time.TimeOnly), describe(s.Result))
		}
	}
}

func (f *fleet) checkMechanisms(t *testing.T, s sighting) {
	wrong := map[string]catalog.Mechanism{"deploy": catalog.ReplacedAfterFailure, "failure": catalog.ReplacedByDeploy}
	isLast := map[string]bool{}
	for _, c := range slices.Backward(timelineOf(s.Result)) {
		if c.Type != catalog.Deregistered {
			continue
		}
		if !isLast[c.ID] && c.Mechanism != "" && c.Mechanism == wrong[f.removedBy[c.ID]] {
			t.Fatalf("%s went at %s in a %s, and is called %q", c.ID, c.Time.Format(time.TimeOnly), f.removedBy[c.ID], c.Mechanism)
		}
		isLast[c.ID] = true
	}
}

func describe(r *finding.Result) string {
	var lines []string
	for _, f := range slices.Concat(r.Findings, r.Pending) {
		lines = append(lines, fmt.Sprintln(f.Status, f.Severity, f.Rule, f.Subject(), "since", f.Since.Format(time.TimeOnly), f.Message, f.Reason))
	}
	return strings.Join(lines, "")
}

package engine_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/store"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/secrettest"
	"consul-auditor/internal/testkit/testenv"
)

func openHistory(t *testing.T, a *enginetest.Audit) *store.Store {
	s, err := store.OpenReader(context.Background(), a.StateFile, store.Options{AuditKeys: []string{a.Name}})
	testenv.Must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// historyOf lists an audit's changes and findings in its own datacenters, in no order of time.
func historyOf(t *testing.T, a *enginetest.Audit) (lines []string) {
	s := openHistory(t, a)
	changes, err := s.History(context.Background(), store.Query{})
	testenv.Must(t, err)
	for _, c := range changes {
		if a.Datacenter == "" || c.Datacenter == a.Datacenter {
			lines = append(lines, fmt.Sprint(c.Type, " ", c.Datacenter, " ", c.Service, " ", c.Fields, c.Why))
		}
	}
	lives, err := s.Lives(context.Background(), store.Query{OwnFindings: true})
	testenv.Must(t, err)
	for _, life := range lives {
		lines = append(lines, fmt.Sprint(life.Last.Rule, " ", life.Last.Service, " ", life.Last.Status, " ", len(life.Told)))
	}
	slices.Sort(lines)
	return lines
}

// turnTaker is an audit on the shared state file, and its twin on a file of its own.
type turnTaker struct {
	sharing, alone *enginetest.Audit
	hidden         func(*catalog.Instance) bool
}

func TestAuditsThatShareAStateFileGetWhatTheyWouldAlone(t *testing.T) {
	for seed := range modelSeeds() {
		enginetest.Run(t, func(t *testing.T, first *enginetest.Audit) {
			random := rand.New(rand.NewPCG(uint64(seed), 21))
			clusters := []*enginetest.Cluster{first.Cluster, enginetest.NewCluster()}
			for _, c := range clusters {
				c.SetDatacenters("dc1", "dc2")
			}
			var audits []turnTaker
			for n := range 5 {
				audits = append(audits, newTurnTaker(t, random, fmt.Sprint("audit-", n), clusters[random.IntN(2)], first.StateFile))
			}
			for range 8 {
				for range 6 {
					moveAtRandom(random, clusters[random.IntN(2)])
				}
				for _, n := range random.Perm(len(audits)) {
					a := audits[n]
					a.sharing.Cluster.Hide(a.hidden)
					testenv.Same(t, enginetest.Brief(a.sharing.Scan(0).Findings), enginetest.Brief(a.alone.Scan(0).Findings))
					testenv.Same(t, a.sharing.Receiver.Heard(), a.alone.Receiver.Heard())
					time.Sleep(second)
				}
				time.Sleep(2 * minute)
			}
			for _, a := range audits {
				testenv.Same(t, historyOf(t, a.sharing), historyOf(t, a.alone))
			}
		})
	}
}

func newTurnTaker(t *testing.T, random *rand.Rand, name string, cluster *enginetest.Cluster, stateFile string) (a turnTaker) {
	token := []string{"full", "full", "s0", "s1"}[random.IntN(4)]
	if token != "full" {
		a.hidden = func(i *catalog.Instance) bool { return i.Service == token }
	}
	datacenter := []string{"", "dc1", "dc2"}[random.IntN(3)]
	spec := fmt.Sprintf("services: [{name: s2, tags: [v%d]}, {name: s3}]", random.IntN(2))
	for _, twin := range []**enginetest.Audit{&a.sharing, &a.alone} {
		*twin = enginetest.NewAudit(t, cluster)
		(*twin).Name, (*twin).Token, (*twin).Datacenter, (*twin).Hold = name, token, datacenter, 0
		(*twin).WriteSpec("spec.yaml", spec)
	}
	a.sharing.StateFile = stateFile
	return a
}

func moveAtRandom(random *rand.Rand, c *enginetest.Cluster) {
	i := instance(fmt.Sprint("s", random.IntN(4)), fmt.Sprint("v", random.IntN(2)))
	i.Datacenter = fmt.Sprint("dc", 1+random.IntN(2))
	c.Remove(i)
	if random.IntN(4) > 0 {
		c.Put(i)
	}
}

func TestAFullAndANarrowTokenTakeTurnsUnderOneName(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.Cluster.Put(instance("web"), instance("vault"))
		for range 8 {
			a.Token = "narrow"
			a.Cluster.Hide(func(i *catalog.Instance) bool { return i.Service == "vault" })
			a.Scan(0)
			a.Cluster.Remove(instance("vault"))
			a.Cluster.Put(instance("vault"))
			a.Token = "full"
			a.Cluster.Hide(nil)
			a.Scan(0)
		}
		lists(t, scan(t, a), "flapping vault")
	})
}

func TestAnotherClusterResolvesNothingAndHasItsOwnPast(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.WriteSpec("spec.yaml", "services: [{name: web}]")
		one, other := a.Cluster, enginetest.NewCluster()
		one.Put(instance("only-in-one"))
		other.Put(instance("web"))
		scan(t, a)
		a.Cluster = other
		scan(t, a)
		hears(t, a, "opened missing-service web", "dropped missing-service web")
		between := time.Now()
		time.Sleep(minute)
		a.Cluster = one
		scan(t, a)
		past, err := openHistory(t, a).CatalogAt(context.Background(), between, "")
		testenv.Must(t, err)
		testenv.Same(t, past.Instances()[0].Service, "only-in-one")
	})
}

func TestAScanWithASlowClockDestroysAndFalsifiesNothing(t *testing.T) {
	for _, slow := range []time.Duration{hour, 365 * 24 * hour} {
		enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
			a.WriteSpec("spec.yaml", "services: [{name: absent}]")
			var times []time.Time
			for version := range 4 {
				a.Cluster.Put(instance("web", fmt.Sprint(version)))
				scan(t, a)
				times = append(times, time.Now())
				time.Sleep(10 * minute)
			}
			before := scan(t, a).Findings[0]
			a.Receiver.Heard()

			a.Cluster.Put(instance("web", "newest"))
			a.ClockAhead.Store(int64(-slow))
			for range 2 {
				testenv.Contains(t, fmt.Sprint(a.Scan(0).Unchecked), "behind the state file's last read")
			}
			hears(t, a, "opened audit-incomplete")
			a.ClockAhead.Store(0)
			after := scan(t, a).Findings[0]
			hears(t, a, "resolved audit-incomplete")
			testenv.Same(t, after.FirstSeen, before.FirstSeen)
			testenv.Same(t, after.Since.Sub(before.Since).Abs() < 5*minute, true)
			for version, at := range times {
				past, err := openHistory(t, a).CatalogAt(context.Background(), at, "web")
				testenv.Must(t, err)
				testenv.Same(t, past.Instances()[0].Tags, []string{fmt.Sprint(version)})
			}
			testenv.Contains(t, strings.Join(historyOf(t, a), "\n"), "newest")
		})
	}
}

func TestOneScanWithAFastClockStopsNoHistory(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		for _, ahead := range []time.Duration{0, 20 * 24 * hour, 0} {
			a.ClockAhead.Store(int64(ahead))
			testenv.Same(t, scan(t, a).Complete, true)
			time.Sleep(minute)
		}
	})
}

func TestATeamsNameIsMaskedOnceItsKeyIsNamedAsACredential(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		const value = "QZXJ-crew"
		mirror := mirrorOf(a)
		a.Settings.Owners.Keys = []string{"crew"}
		a.WriteSpec("spec.yaml", "services: [{name: web, port: 1}, {name: gone, port: 1}]")
		gone := catalog.Instance{Service: "gone", Meta: map[string]string{"crew": value}}
		a.Cluster.Put(gone, catalog.Instance{Service: "web", Meta: gone.Meta})
		scan(t, a)
		a.Cluster.Remove(gone)
		scan(t, a)
		mirror.Forget()

		a.SecretKeys = []string{"crew"}
		text := fmt.Sprint(*scan(t, a), mirror.Firing(), mirror.Ended())
		files, _ := filepath.Glob(a.StateFile + "*")
		for _, file := range files {
			content, _ := os.ReadFile(file)
			text += string(content)
		}
		secrettest.NoneIn(t, "a report, an alert or the state file", text)
	})
}

func mirrorOf(a *enginetest.Audit) *enginetest.Mirror {
	mirror := &enginetest.Mirror{}
	a.Settings.Notify.Integrations = append(a.Settings.Notify.Integrations, notify.Integration{Key: "mirror", Receiver: mirror, Mirrors: true})
	return mirror
}

func TestASilenceNeverAcceptsANarrowedView(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		mirror := mirrorOf(a)
		a.Cluster.Put(instance("web"))
		scan(t, a)
		a.SilenceWhat(finding.Selector{Scope: catalog.Scope{Datacenter: "dc1"}}, hour)
		a.SilenceWhat(finding.Selector{Rule: "view-incomplete"}, hour)
		a.Cluster.Hide(func(*catalog.Instance) bool { return true })
		testenv.Same(t, a.Scan(0).Failed(), true)
		testenv.Same(t, mirror.Firing(), []string{"error sight-lost"})
	})
}

func TestAFindingThatDoublesIsAnnouncedAsWorse(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.WriteSpec("spec.yaml", "services: [{name: web, count: 10}]")
		registered := 0
		for _, step := range []struct {
			count int
			hears []string
		}{{8, []string{"opened instance-count web"}}, {9, nil}, {7, nil}, {1, []string{"worsened instance-count web"}}, {1, nil}} {
			for n := range 10 {
				if i := on(fmt.Sprint("n", n), "web", "web"); n >= step.count {
					a.Cluster.Remove(i)
				} else if n >= registered {
					a.Cluster.Put(i)
				}
			}
			registered = step.count
			scan(t, a)
			hears(t, a, step.hears...)
		}
	})
}

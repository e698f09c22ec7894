package snapshot_test

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/snapshot"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

func summaries(d *snapshot.Difference) []string {
	var lines []string
	for _, g := range d.Groups {
		c := g.Changes[0]
		if c.Service == "" {
			c.Service = c.Node
		}
		lines = append(lines, c.Service+": "+g.Summary)
	}
	return lines
}

func web(id string, tags ...string) *catalog.Instance {
	return &catalog.Instance{Service: "web", ID: id, Tags: tags}
}

func TestADiffReadsTheSameBackwards(t *testing.T) {
	lines := func(d *snapshot.Difference, backwards bool) (lines []string) {
		for _, g := range d.Groups {
			for _, c := range g.Changes {
				came := c.Type == catalog.Registered != backwards
				if len(c.Fields) == 0 {
					lines = append(lines, fmt.Sprint(c.Service, c.Node, c.ID, came))
				}
				for _, f := range c.Fields {
					if backwards {
						f.Before, f.After = f.After, f.Before
					}
					lines = append(lines, fmt.Sprint(c.Service, c.Node, c.ID, f))
				}
			}
		}
		slices.Sort(lines)
		return lines
	}
	testenv.Property(t, func(t *rapid.T) {
		a, b := randomCatalog(t), randomCatalog(t)
		testenv.Same(t, snapshot.Diff(a, a), &snapshot.Difference{})
		d := snapshot.Diff(a, b)
		testenv.Same(t, lines(d, false), lines(snapshot.Diff(b, a), true))
		testenv.Same(t, len(d.Groups) == 0 && !d.Unknown() && len(a.Instances()) != len(b.Instances()), false)
	})
}

func TestSummaries(t *testing.T) {
	failing := web("c", "v2")
	failing.Checks = []catalog.Check{{Status: catalog.Critical}}
	before := live(web("a", "v1"), web("b", "v1"))
	for want, after := range map[string]*snapshot.Catalog{
		"web: 2 replaced, 1 added, v1 to v2, 1 now critical": live(failing, web("d", "v2"), web("e", "v2")),
		"web: 2 changed, v1 to v2":                           live(web("a", "v2"), web("b", "v2")),
		"web: 1 removed":                                     live(web("a", "v1")),
	} {
		testenv.Same(t, summaries(snapshot.Diff(before, after)), []string{want})
	}
}

func TestWhatWasNotSeenIsNotRemoved(t *testing.T) {
	whole := catalogtest.New(web("a"), &catalog.Instance{Service: "db", Node: "n2"})
	catalogtest.PutEntry(t, whole, `{"Kind": "service-defaults", "Name": "db"}`)
	narrow := catalogtest.New(web("a", "new"))
	narrow.Coverage.Sites[0].Visibility = catalog.Filtered
	d := snapshot.Diff(snapshot.Live(whole, masker), snapshot.Live(narrow, masker))
	testenv.Same(t, summaries(d), []string{"web: 1 changed"})
	testenv.Same(t, d.Unknown(), true)

	withoutEntries := whole.Clone()
	clear(withoutEntries.Entries)
	withoutEntries.Coverage.Sites[0].EntryKinds = nil
	d = snapshot.Diff(snapshot.Live(whole, masker), snapshot.Live(withoutEntries, masker))
	testenv.Same(t, summaries(d), nil)
	testenv.Same(t, d.Unknown(), true)
}

func TestCredentialsAreComparedOnlyUnderOneKey(t *testing.T) {
	with := func(m *secret.Masker, tags ...string) *snapshot.Catalog {
		return snapshot.Live(catalogtest.New(web("a", tags...)), m)
	}
	otherKey := secret.New([]byte("other"), nil, nil)
	marking := secret.New([]byte("key"), []string{"plain-looking"}, nil)
	for name, c := range map[string]struct {
		a, b             *snapshot.Catalog
		differs, unknown bool
	}{
		"the same":           {a: with(masker, "token=hunter22"), b: with(masker, "token=hunter22")},
		"rotated":            {a: with(masker, "token=hunter22"), b: with(masker, "token=hunter23"), differs: true},
		"another key":        {a: with(masker, "token=hunter22"), b: with(otherKey, "token=hunter22"), unknown: true},
		"and another tag":    {a: with(masker, "token=hunter22", "a"), b: with(otherKey, "token=hunter22", "b"), differs: true},
		"masked on one side": {a: with(masker, "plain-looking"), b: with(marking, "plain-looking"), unknown: true},
	} {
		d := snapshot.Diff(c.a, c.b)
		testenv.Same(t, fmt.Sprint(name, len(d.Groups) > 0, d.Unknown()), fmt.Sprint(name, c.differs, c.unknown))
	}
}

func TestTwoClustersAreComparedByService(t *testing.T) {
	cluster := func(server string, tags ...string) *snapshot.Catalog {
		i := web(server+"-web", append(tags, "host="+server)...)
		i.Node = server
		i.Port = 20000 + len(server)
		c := live(i, &catalog.Instance{Service: "consul", Node: server, Meta: map[string]string{"raft": server}})
		c.Coverage.Sites[0].Servers = []string{server}
		return c
	}
	testenv.Same(t, snapshot.Diff(cluster("staging", "v1"), cluster("prod", "v1")), &snapshot.Difference{Across: true})
	testenv.Same(t, summaries(snapshot.Diff(cluster("staging", "v2"), cluster("prod", "v1"))), []string{"web: differs"})
}

package catalog_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

type content struct {
	Tags []string
	Meta map[string]string
	Port int
}

func contents(s *catalog.Snapshot) map[string]content {
	all := map[string]content{}
	for _, instances := range s.Services {
		for _, i := range instances {
			all[i.Service+i.Node+i.ID] = content{i.Tags, i.Meta, i.Port}
		}
	}
	return all
}

func TestADiffAppliedGivesTheSecondSnapshot(t *testing.T) {
	word := rapid.SampledFrom([]string{"a", "b", ""})
	testenv.Property(t, func(t *rapid.T) {
		var sides [2][]*catalog.Instance
		for n := range 8 {
			for side := range sides {
				if rapid.IntRange(0, 3).Draw(t, "present") > 0 {
					sides[side] = append(sides[side], &catalog.Instance{
						Service: fmt.Sprint("s", n%2), Node: fmt.Sprint("n", n%3), ID: fmt.Sprint(n), Port: rapid.IntRange(0, 1).Draw(t, "port"),
						Tags: rapid.SliceOfN(word, 0, 3).Draw(t, "tags"), Meta: rapid.MapOf(word, word).Draw(t, "meta"),
						Indexes: catalog.Indexes{Create: uint64(rapid.IntRange(1, side+1).Draw(t, "create")), Modify: uint64(side + 1)},
					})
				}
			}
		}
		before, after := catalogtest.New(sides[0]...), catalogtest.New(sides[1]...)
		got, want := contents(before), contents(after)
		for _, c := range catalog.Diff(before, after, configentry.Compare) {
			key := c.Service + c.Node + c.ID
			switch {
			case c.ID == "":
			case c.Type == catalog.Registered:
				got[key] = want[key]
			case c.Type == catalog.Deregistered:
				delete(got, key)
			default:
				got[key] = applied(t, got[key], c.Fields)
			}
		}
		if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" || len(catalog.Diff(after, after.Clone(), configentry.Compare)) > 0 {
			t.Fatal(diff)
		}
	})
}

// applied takes the fields through JSON, as history does.
func applied(t *rapid.T, c content, fields []catalog.FieldChange) content {
	text, err := json.Marshal(fields)
	if fields = nil; err != nil || json.Unmarshal(text, &fields) != nil {
		t.Fatalf("%s does not read back", text)
	}
	meta := map[string]string{}
	maps.Copy(meta, c.Meta)
	for _, f := range fields {
		switch key, isMeta := strings.CutPrefix(f.Field, "meta."); {
		case isMeta && f.After.Kind == catalog.AbsentValue:
			delete(meta, key)
		case isMeta:
			meta[key] = f.After.Text
		case f.Field == "tags":
			c.Tags = f.After.List
		case f.Field == "port":
			c.Port, _ = strconv.Atoi(f.After.Text)
		}
	}
	c.Meta = meta
	return c
}

func TestScreen(t *testing.T) {
	removal := catalog.Change{Type: catalog.Deregistered, Service: "web", ID: "a", Index: 90}
	for name, c := range map[string]struct {
		change catalog.Change
		alter  func(*catalog.Site, *catalog.Coverage, catalog.ServiceKey)
		why    string
	}{
		"a removal":           {removal, func(_ *catalog.Site, c *catalog.Coverage, k catalog.ServiceKey) { c.RemovalIndex[k] = 110 }, ""},
		"one server replaced": {removal, func(z *catalog.Site, _ *catalog.Coverage, _ catalog.ServiceKey) { z.Servers = []string{"b", "c"} }, ""},
		"another cluster":     {removal, func(z *catalog.Site, _ *catalog.Coverage, _ catalog.ServiceKey) { z.Servers = []string{"c"} }, "another cluster"},
		"a lower index":       {removal, func(z *catalog.Site, _ *catalog.Coverage, _ catalog.ServiceKey) { z.Index = 99 }, "restore"},
		"never removed":       {removal, func(_ *catalog.Site, c *catalog.Coverage, k catalog.ServiceKey) { c.RemovalIndex[k] = 40 }, "restore"},
		"narrowed":            {removal, func(z *catalog.Site, _ *catalog.Coverage, _ catalog.ServiceKey) { z.Visibility = catalog.Filtered }, "ACLs"},
		"an old arrival":      {catalog.Change{Type: catalog.Registered, Service: "web", ID: "a", Index: 90}, func(*catalog.Site, *catalog.Coverage, catalog.ServiceKey) {}, "restore"},
	} {
		before := catalog.Site{Datacenter: "dc1", Partition: "default", Index: 100, Servers: []string{"a", "b"}}
		after := catalog.NewSnapshot(time.Now())
		after.Coverage.Sites = []catalog.Site{before}
		after.Coverage.Sites[0].Index = 120
		c.change.Scope = catalog.Scope{Datacenter: "dc1", Partition: "default", Namespace: "default"}
		c.alter(&after.Coverage.Sites[0], &after.Coverage, c.change.ServiceKey())
		got := catalog.ReplaceBreaksWithGaps([]catalog.Site{before}, after, []catalog.Change{c.change})
		if len(got) != 1 || (got[0].Type == catalog.Gap) != (c.why != "") || !strings.Contains(got[0].Why, c.why) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestMechanisms(t *testing.T) {
	agent := []catalog.Check{{ID: catalog.AgentCheckID, Status: catalog.Passing}}
	for want, c := range map[catalog.Mechanism]struct {
		instance catalog.Instance
		nodeGone bool
	}{
		catalog.WhilePassing: {},
		catalog.NodeLeft:     {nodeGone: true},
		catalog.Reaped:       {instance: catalog.Instance{Checks: []catalog.Check{{Status: catalog.Critical}}}},
		catalog.AntiEntropy:  {instance: catalog.Instance{Meta: map[string]string{"external-source": "terraform"}}},
	} {
		c.instance.Service, c.instance.Node, c.instance.ID = "web", "n1", "a"
		before := catalogtest.New(&c.instance)
		old := before.Services[catalog.ServiceKey{Scope: catalog.Scope{Datacenter: "dc1", Partition: "default", Namespace: "default"}, Name: "web"}][0]
		before.Nodes[old.NodeKey()].Checks = agent
		after := before.Clone()
		clear(after.Services)
		if c.nodeGone {
			clear(after.Nodes)
		}
		if got := catalog.DiffService([]*catalog.Instance{old}, after.Services[old.ServiceKey()], before, after)[0].Mechanism; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestFailingNodesChangeTheHealthOfJustTheirInstances(t *testing.T) {
	node := rapid.SampledFrom([]string{"n0", "n1", "n2", "n3", "n4", "n5"})
	testenv.Property(t, func(t *rapid.T) {
		failing := rapid.SliceOf(node).Draw(t, "failing")
		var instances []*catalog.Instance
		var want []string
		for n := range rapid.IntRange(0, 20).Draw(t, "instances") {
			i := &catalog.Instance{Service: fmt.Sprint("s", n%3), Node: node.Draw(t, "node"), ID: fmt.Sprint(n)}
			instances = append(instances, i)
			if slices.Contains(failing, i.Node) {
				want = append(want, i.ID)
			}
		}
		before, after := catalogtest.New(instances...), catalogtest.New(instances...)
		maps.DeleteFunc(before.Nodes, func(key catalog.NodeKey, _ *catalog.Node) bool { return !slices.Contains(failing, key.Name) })
		for key := range before.Nodes {
			after.Nodes[key].Checks = []catalog.Check{{ID: catalog.AgentCheckID, Status: catalog.Critical}}
		}
		var got []string
		for _, c := range catalog.DiffHealthOfNodes(before, after, nil) {
			got = append(got, c.ID)
		}
		slices.Sort(got)
		slices.Sort(want)
		testenv.Same(t, got, want)
	})
}

package rules_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/jobspec"
	"consul-auditor/internal/spec/load"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

func specFolder(t *testing.T, files map[string]string) *spec.Set {
	t.Helper()
	t.Chdir(t.TempDir())
	for path, text := range files {
		testenv.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		testenv.Must(t, os.WriteFile(path, []byte(text), 0o600))
	}
	set := load.Load([]load.Path{{Path: "."}}, nil)
	testenv.Same(t, set.Errors, nil)
	return set
}

func auditOf(specs *spec.Set, instances ...*catalog.Instance) *finding.Result {
	return audittest.Run(audittest.Input{Specs: specs, Snapshot: catalogtest.New(instances...), Now: driftNow})
}

func competition(r *finding.Result) string {
	for _, u := range r.Unchecked {
		if strings.HasPrefix(u.What, "which file") {
			return u.Why
		}
	}
	return ""
}

func webDefinition(tag string) string {
	return fmt.Sprintf(`service { name = "web", tags = [%q] }`, tag)
}

func webOn(node, tag string) *catalog.Instance {
	return &catalog.Instance{Service: "web", Node: node, Tags: []string{tag}}
}

func webJob(name, group, tag string, count int) string {
	return fmt.Sprintf("job %q {\n group %q {\n count = %d\n service {\n name = \"web\"\n tags = [%q]\n }\n }\n}", name, group, count, tag)
}

func webAllocation(n int, group, tag string) *catalog.Instance {
	i := webOn(fmt.Sprint("n", n), tag)
	i.ID = fmt.Sprintf("_nomad-task-%08d-0000-4000-8000-000000000000-group-%s-web-", n, group)
	return i
}

func TestFilesThatCompeteAreNamed(t *testing.T) {
	specs := specFolder(t, map[string]string{"vms/prod/web.hcl": webDefinition("prod"), "vms/staging/web.hcl": webDefinition("staging")})
	r := auditOf(specs, webOn("n1", "staging"))
	expectFindings(t, r)
	testenv.Contains(t, competition(r), "vms/prod/web.hcl, vms/staging/web.hcl")
	expectFindings(t, auditOf(specs, webOn("n1", "test")), "error tag-drift web tags x1")

	specs = specFolder(t, map[string]string{"prod/web.nomad": webJob("web", "g", "prod", 1), "staging/web.nomad": webJob("web", "g", "staging", 1)})
	testenv.Contains(t, competition(auditOf(specs, webAllocation(1, "g", "staging"))), "prod/web.nomad, staging/web.nomad")
}

func TestFilesThatDoNotCompete(t *testing.T) {
	agreeing := specFolder(t, map[string]string{"a/web.hcl": webDefinition("x"), "b/web.hcl": "\n" + webDefinition("x")})
	testenv.Same(t, competition(auditOf(agreeing, webOn("n1", "x"))), "")

	twoJobs := specFolder(t, map[string]string{"a.nomad": webJob("a", "g", "x", 1), "b.nomad": webJob("b", "g", "y", 1)})
	testenv.Same(t, competition(auditOf(twoJobs, webAllocation(1, "g", "x"), webAllocation(2, "g", "y"))), "")

	overridden := specFolder(t, map[string]string{"consul.d/a.hcl": webDefinition("x"), "consul.d/b.hcl": webDefinition("y")})
	r := auditOf(overridden, webOn("n1", "x"))
	expectFindings(t, r, "error tag-drift web tags x1")
	testenv.Same(t, competition(r), "")
}

func TestOneFileAHost(t *testing.T) {
	for _, layout := range []string{"hosts/web-%s.hcl", "hosts/WEB-%s/consul.d/web.hcl"} {
		specs := specFolder(t, map[string]string{fmt.Sprintf(layout, "a"): webDefinition("a"), fmt.Sprintf(layout, "b"): webDefinition("b")})
		r := auditOf(specs, webOn("web-a", "a"), webOn("web-b.example.com", "b"))
		expectFindings(t, r)
		testenv.Same(t, competition(r), "")

		r = auditOf(specs, webOn("web-a", "b"), webOn("web-b", "b"))
		expectFindings(t, r, "error tag-drift web tags x1")
		testenv.Same(t, r.Findings[0].Source.File, fmt.Sprintf(layout, "a"))

		r = auditOf(specs, webOn("n1", "a"), webOn("n2", "b"))
		expectFindings(t, r)
		testenv.Contains(t, competition(r), fmt.Sprintf(layout, "a"), fmt.Sprintf(layout, "b"))
	}
}

func TestAJobsCountIsItsTotal(t *testing.T) {
	specs := specFolder(t, map[string]string{"web.nomad": webJob("web", "g", "x", 4)})
	spread := func(east, west int) *catalog.Snapshot {
		var instances []*catalog.Instance
		for n := range east + west {
			instances = append(instances, webAllocation(n, "g", "x"))
			if n >= east {
				instances[n].Datacenter = "dc2"
			}
		}
		return catalogtest.New(instances...)
	}
	miscounts := func(snapshot *catalog.Snapshot) (lines []string) {
		for _, f := range audittest.Run(audittest.Input{Specs: specs, Snapshot: snapshot}).Findings {
			if f.Rule == "instance-count" {
				lines = append(lines, f.Datacenter+" "+f.Actual.Text)
			}
		}
		return lines
	}
	for counts, want := range map[[2]int][]string{
		{2, 2}: nil, {1, 3}: nil, {2, 1}: {"dc1 3"}, {3, 3}: {"dc1 6"}, {4, 4}: nil, {4, 3}: {"dc2 3"},
	} {
		testenv.Same(t, miscounts(spread(counts[0], counts[1])), want)
	}
	partly := spread(2, 2)
	partly.Coverage.Sites[1].Visibility = catalog.Unread
	testenv.Same(t, miscounts(partly), nil)
}

func TestAmongManyEntriesOnlyWhatFitsNoneHasDrifted(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		tags := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "d", "e"}), 0, 3)
		var entries []string
		declared := rapid.SliceOfN(tags, 1, 40).Draw(t, "entries")
		for _, list := range declared {
			entries = append(entries, "{name: web, count: {min: 0}, tags: ["+strings.Join(list, ", ")+"]}")
		}
		var lines []string
		want := 0
		for _, list := range rapid.SliceOfN(tags, 1, 20).Draw(t, "instances") {
			lines = append(lines, "web "+strings.Join(list, " "))
			if !slices.ContainsFunc(declared, func(entry []string) bool { return slices.Equal(entry, list) }) {
				want++
			}
		}
		got := 0
		for _, f := range auditOf(audittest.SpecFile(t, "services: ["+strings.Join(entries, ", ")+"]"), tagged(lines...)...).Findings {
			got += f.Count
		}
		testenv.Same(t, got, want)
	})
}

func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestAssigningGrowsWithTheInput(t *testing.T) {
	entriesThatFitNone := func(tag string) func(int) uint64 {
		return func(n int) uint64 {
			text := "services:\n"
			for at := range n {
				text += fmt.Sprintf("- {name: web, tags: [http, \"%d-%s\"]}\n", at, tag)
			}
			specs, instances := audittest.SpecFile(t, text), tagged(slices.Repeat([]string{"web http other"}, 10*n)...)
			return allocatedBy(func() {
				expectFindings(t, auditOf(specs, instances...), fmt.Sprint("error tag-drift web tags x", 10*n))
			})
		}
	}
	jobsThatShareAName := func(groupOf func(int) string) func(int) uint64 {
		return func(n int) uint64 {
			specs := &spec.Set{Files: []string{"jobs"}}
			var instances []*catalog.Instance
			for at := range n {
				tag := fmt.Sprint("t", at)
				set, err := jobspec.Read(&spec.File{Path: "jobs", Text: []byte(webJob(tag, groupOf(at), tag, 2))})
				testenv.Must(t, err)
				specs.Merge(set)
				instances = append(instances, webAllocation(2*at, groupOf(at), tag), webAllocation(2*at+1, groupOf(at), tag))
			}
			instances[0].Tags = []string{"drifted"}
			return allocatedBy(func() { expectFindings(t, auditOf(specs, instances...), "info tag-drift web tags x1") })
		}
	}
	for name, cost := range map[string]func(int) uint64{
		"entries":                entriesThatFitNone("shard"),
		"entries with wildcards": entriesThatFitNone("${any}"),
		"jobs with one group":    jobsThatShareAName(func(int) string { return "g" }),
		"jobs with their own":    jobsThatShareAName(func(n int) string { return fmt.Sprint("g", n) }),
	} {
		if small, large := cost(50), cost(500); large > 15*small {
			t.Errorf("%s: ten times the input takes %d times the memory", name, large/small)
		}
	}
}

func TestAJobThatMayRunInADatacenterThatIsLeftOut(t *testing.T) {
	for datacenters, want := range map[string]finding.Severity{
		`datacenters = ["dc1", "dc2"]`: finding.Info, `datacenters = ["dc*"]`: finding.Info, "": finding.Info,
		`datacenters = ["dc1"]`: finding.Warning, `datacenters = ["zone-a", "zone-b"]`: finding.Warning,
	} {
		c := newSimCluster()
		c.Specs = specFolder(t, map[string]string{"web.nomad": `job "web" {
			` + datacenters + `
			group "g" {
				count = 4
				service { name = "web" }
			}
		}`})
		c.put(simInstance("n1", "web", catalog.NomadTaskPrefix+catalogtest.AllocationID(1)+"-group-g-web-"))
		var f finding.Finding
		for range 3 { // A rollout would be over by then.
			c.wait(time.Hour)
			c.scan()
			c.Snapshot.Coverage.Unasked = []string{"dc2"}
			f = audittest.WantVerdict(t, c.remember(), "instance-count web count")
		}
		if f.Severity != want {
			t.Errorf("with %q it is %s: %s", datacenters, f.Severity, f.Message)
		}
	}
}

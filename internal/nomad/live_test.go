package nomad

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	consulapi "github.com/hashicorp/consul/api"
	"github.com/hashicorp/nomad/api"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/scan"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/nomadtest"
	"consul-auditor/internal/testkit/spectest"
	"consul-auditor/internal/workload"
)

// none is a grace that is over at once. Zero is not, as Nomad tells its time in whole seconds.
const none = -time.Hour

// cluster is real Nomad beside real Consul, and an auditor that reads both.
type cluster struct {
	*nomadtest.Agent
	consul  *consultest.Agent
	scanner *scan.Client
	live    *Live
	// watched is what one look hands on to the next.
	watched lifecycle.State
}

func startCluster(t *testing.T, acl bool) *cluster {
	t.Helper()
	t.Parallel()
	c := &cluster{consul: consultest.Start(t, consultest.Options{})}
	c.Agent = nomadtest.Start(t, nomadtest.Options{Consul: c.consul, ACL: acl})
	c.scanner = must(scan.New(scan.Config{Address: c.consul.Addr}))
	c.live = liveAt(c.Addr, "")
	return c
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func liveAt(address, token string) *Live {
	return &Live{client: must(newClient(&api.Config{Address: address, SecretID: token})), grace: defaultGrace}
}

func (c *cluster) read() (*workload.View, *catalog.Snapshot) {
	snapshot := must(c.scanner.Snapshot(context.Background(), scan.Scope{}))
	return must(c.live.Load(context.Background())), snapshot
}

// audit looks once, without the second look that a scan takes before it reports.
func (c *cluster) audit() []string {
	view, snapshot := c.read()
	return spectest.LiveVerdicts(view, snapshot, finding.Warning)
}

// watch looks once more, as a watch does: what has not lasted is pending.
func (c *cluster) watch() (warnings []string, snapshot *catalog.Snapshot) {
	view, snapshot := c.read()
	in := audittest.Input{Live: view, Snapshot: snapshot, State: c.watched, Now: time.Now(), Watching: true}
	warnings = spectest.VerdictsIn(in.Advance(), finding.Warning)
	c.watched = in.State
	return warnings, snapshot
}

// until audits again and again until the service's instances have these tags. Any warning fails the test.
func (c *cluster) until(t *testing.T, service string, tags ...string) {
	t.Helper()
	c.Wait(t, func() error {
		warnings, snapshot := c.watch()
		spectest.WantVerdicts(t, warnings)
		var got []string
		for key, instances := range snapshot.Services {
			for _, i := range instances {
				if key.Name == service {
					got = append(got, strings.Join(i.Tags, ","))
				}
			}
		}
		if slices.Sort(got); !slices.Equal(got, tags) {
			return fmt.Errorf("%s has the tags %q, not %q", service, got, tags)
		}
		return nil
	})
}

func (c *cluster) untilFound(t *testing.T, want ...string) {
	t.Helper()
	c.Wait(t, func() error {
		if got := c.audit(); !slices.Equal(got, want) {
			return fmt.Errorf("found %q, not %q", got, want)
		}
		return nil
	})
}

func sleepingJob(name, job, group string) string {
	return fmt.Sprintf("job %q {\n%s\ngroup \"g\" {\n%s\n%s\n}\n}", name, job, group, nomadtest.SleepTask)
}

func TestLiveCanaryDeployGivesNoWarning(t *testing.T) {
	c := startCluster(t, false)
	// Allocations are then due in the catalog while the deploy still runs.
	c.live.grace.start = 3 * time.Second
	c.live.client.pageSize = 2
	version := func(name string) string {
		return strings.NewReplacer(`"2s"`, `"1s"`, "3600", "600").Replace(string(must(os.ReadFile("../spec/jobspec/testdata/04-canary/" + name))))
	}
	deployment := func(done func(*api.Deployment) bool) (latest *api.Deployment) {
		c.Wait(t, func() error {
			warnings, _ := c.watch()
			spectest.WantVerdicts(t, warnings)
			if latest, _, _ = c.API.Jobs().LatestDeployment("checkout", nil); latest == nil || !done(latest) {
				return fmt.Errorf("the deployment is %+v", latest)
			}
			return nil
		})
		return latest
	}
	succeeded := func(d *api.Deployment) bool { return d.Status == api.DeploymentStatusSuccessful }

	c.Submit(t, version("job.nomad.hcl"))
	c.until(t, "checkout", "live,v1", "live,v1")
	deployment(succeeded)
	c.Submit(t, version("job.v2.nomad.hcl"))
	c.until(t, "checkout", "canary", "live,v1", "live,v1")
	second := deployment(func(d *api.Deployment) bool { return d.JobVersion == 1 && d.TaskGroups["app"].HealthyAllocs == 1 })

	view, beforePromotion := c.read()
	var expected []string
	for _, s := range view.Specs.Services {
		if expected = append(expected, spectest.ShowTags(s.Tags)); !s.ID.Known() || s.Port == nil || s.Address == nil || s.Canary != nil {
			t.Errorf("%s is not expected exactly: %+v", s.ID, s)
		}
	}
	slices.Sort(expected)
	spectest.WantVerdicts(t, expected, "canary", "live | v1", "live | v1", "plain | v1", "plain | v1", "plain | v2")

	if _, _, err := c.API.Deployments().PromoteAll(second.ID, nil); err != nil {
		t.Fatal(err)
	}
	spectest.WantVerdicts(t, spectest.LiveVerdicts(must(c.live.Load(t.Context())), beforePromotion, finding.Warning))
	c.until(t, "checkout", "live,v2", "live,v2")
	deployment(succeeded)
	if _, _, err := c.API.Jobs().Deregister("checkout", false, nil); err != nil {
		t.Fatal(err)
	}
	c.until(t, "checkout")
}

func TestLiveFindsTheReorderThatNomadNeverRepairs(t *testing.T) {
	c := startCluster(t, false)
	job := func(name, tags string) string {
		return sleepingJob("web", "", fmt.Sprintf("service {\nname = %q\ntags = %s\ncheck {\ntype = \"script\"\ntask = \"sleep\"\ncommand = \"/bin/true\"\ninterval = \"30s\"\ntimeout = \"2s\"\n}\n}", name, tags))
	}
	c.Run(t, job("first", `["old"]`))
	c.until(t, "first", "old")
	_, beforeUpdate := c.read()

	c.Run(t, job("web", `["a", "b"]`))
	spectest.WantVerdicts(t, spectest.LiveVerdicts(must(c.live.Load(t.Context())), beforeUpdate, finding.Warning))
	c.until(t, "web", "a,b")

	c.Run(t, job("web", `["b", "a"]`))
	spectest.WantVerdicts(t, c.audit(), "tag-order web tags")
	c.live.grace = grace{none, none, none}
	spectest.WantVerdicts(t, c.audit(), "tag-order web tags")
	spectest.WantVerdicts(t, spectest.LiveVerdicts(must(c.live.Load(t.Context())), beforeUpdate, finding.Warning), "missing-service web job")
	if allocations, _, _ := c.API.Jobs().Allocations("web", false, nil); len(allocations) != 1 {
		t.Errorf("the updates were not in place: %d allocations", len(allocations))
	}
}

type countingTransport struct {
	next     http.RoundTripper
	jobReads atomic.Int32
}

func (c *countingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if strings.HasPrefix(r.URL.Path, "/v1/allocation/") || strings.HasPrefix(r.URL.Path, "/v1/node/") {
		c.jobReads.Add(1)
	}
	return c.next.RoundTrip(r)
}

func TestLiveFollowsAnAllocationsLife(t *testing.T) {
	c := startCluster(t, false)
	counter := &countingTransport{next: c.live.client.clock.next}
	c.live.client.clock.next = counter
	job := func(tag string) string {
		return sleepingJob("web", "", "count = 2\nshutdown_delay = \"2s\"\nupdate { max_parallel = 0 }\n"+
			`service { tags = ["`+tag+`", "${NOMAD_ALLOC_INDEX}", "${node.unique.name}"] }`+"\n"+
			strings.Replace(nomadtest.SleepTask, `"sleep" {`, "\"app\" {\nshutdown_delay = \"2s\"\nservice {}", 1))
	}
	c.Run(t, job("v1"))
	c.live.grace.start = none
	c.untilFound(t)
	before := counter.jobReads.Load()
	view, _ := c.read()
	if counter.jobReads.Load() > before+1 {
		t.Errorf("a repeated load made %d requests for jobs and nodes", counter.jobReads.Load()-before)
	}
	s := view.Specs.Services[0]
	if !view.SeesAllReplicas || s.Scope.Datacenter != "dc1" || len(view.ClientNodes) != 1 || len(view.Specs.Unchecked) != 0 ||
		s.MayPause != 7*time.Second || strings.Contains(spectest.ShowTags(s.Tags), "<") {
		t.Errorf("all %t, unchecked %v, service %+v", view.SeesAllReplicas, view.Specs.Unchecked, s)
	}
	allocationID := catalog.AllocationID(s.ID.String())

	// A restart takes services away during each shutdown delay, while their tasks still run.
	c.live.grace.start = 1500 * time.Millisecond
	c.Wait(t, func() error {
		if view, _ := c.read(); view.Specs.Services[1].Count.Min == 0 {
			return fmt.Errorf("%s is not due yet", view.Specs.Services[1].ID)
		}
		return nil
	})
	restarted := make(chan error, 1)
	go func() { restarted <- c.API.Allocations().RestartAllTasks(&api.Allocation{ID: allocationID}, nil) }()
	audits := 0
	for ; len(restarted) == 0; audits++ {
		warnings, _ := c.watch()
		spectest.WantVerdicts(t, warnings)
		time.Sleep(100 * time.Millisecond)
	}
	if err := <-restarted; err != nil || audits == 0 {
		t.Fatalf("%d audits during the restart: %v", audits, err)
	}
	c.live.grace.start = none
	c.untilFound(t)
	view, snapshot := c.read()
	delete(snapshot.Services, catalog.ServiceKey{Scope: catalogtest.Scope, Name: "web-g"})
	spectest.WantVerdicts(t, spectest.LiveVerdicts(view, snapshot, finding.Warning), "missing-service web-g")
	c.live.grace = defaultGrace

	// After a purge, versions count from 0 again.
	if _, _, err := c.API.Jobs().Deregister("web", true, nil); err != nil {
		t.Fatal(err)
	}
	c.until(t, "web-g")
	c.until(t, "web-g-app")
	c.Run(t, job("v2"))
	c.until(t, "web-g", "v2,0,n1", "v2,1,n1")

	c.live.grace.end = none
	c.consul.Register(t, "gone", &consulapi.AgentService{ID: s.ID.String(), Service: "web-g"})
	c.untilFound(t, "zombie-instance web-g allocation")
}

func TestLiveWithACLs(t *testing.T) {
	c := startCluster(t, true)
	if _, err := c.API.Namespaces().Register(&api.Namespace{Name: "private"}, nil); err != nil {
		t.Fatal(err)
	}
	job := func(name, namespace, tags string) string {
		return sleepingJob(name, fmt.Sprintf("namespace = %q", namespace), "service {\ntags = "+tags+"\ncanary_tags = [\"c\"]\n}")
	}
	least := c.Token(t, "least", string(must(os.ReadFile("../../configs/nomad-policy.hcl"))))
	c.live = liveAt(c.Addr, least)
	c.Run(t, job("open", "default", `["a"]`))
	c.Run(t, job("hidden", "private", `["a", "b"]`))
	c.until(t, "open-g", "a")
	c.until(t, "hidden-g", "a,b")
	c.Run(t, job("hidden", "private", `["b", "a"]`))

	role, _, err := c.API.ACLRoles().Create(&api.ACLRole{Name: "auditors", Policies: []*api.ACLRolePolicyLink{{Name: "least"}}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	byRole, _, err := c.API.ACLTokens().Create(&api.ACLToken{Type: "client", Roles: []*api.ACLTokenRoleLink{{ID: role.ID}}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, token := range []string{least, byRole.SecretID, nomadtest.RootToken} {
		c.live = liveAt(c.Addr, token)
		view, snapshot := c.read()
		spectest.WantVerdicts(t, spectest.LiveVerdicts(view, snapshot, finding.Info), "tag-order hidden-g tags")
		if !view.SeesAllReplicas || len(view.Specs.Unchecked) > 0 || view.Specs.Services[0].Scope.Datacenter != "dc1" {
			t.Errorf("all %t, unchecked %v", view.SeesAllReplicas, view.Specs.Unchecked)
		}
	}

	for name, rules := range map[string]string{
		"one":    `namespace "default" { policy = "read" }`,
		"denied": "namespace \"*\" { policy = \"read\" }\nnamespace \"priv*\" { policy = \"deny\" }",
		"listed": `{"namespace": {"*": {"policy": "read"}, "private": {"capabilities": ["list-jobs"]}}}`,
	} {
		c.live = liveAt(c.Addr, c.Token(t, name, rules))
		view, snapshot := c.read()
		spectest.WantVerdicts(t, spectest.LiveVerdicts(view, snapshot, finding.Info))
		if view.SeesAllReplicas || !strings.Contains(fmt.Sprint(view.Specs.Unchecked), "read-job") || view.Specs.Services[0].Name.String() != "open-g" {
			t.Errorf("%s: all %t, unchecked %v", name, view.SeesAllReplicas, view.Specs.Unchecked)
		}
	}

	for _, token := range []string{"", "0a0a0a0a-0000-4000-8000-000000000000"} {
		if _, err := liveAt(c.Addr, token).Load(t.Context()); err == nil || !strings.Contains(err.Error(), "permission denied") {
			t.Errorf("with the token %q: %v", token, err)
		}
	}
}

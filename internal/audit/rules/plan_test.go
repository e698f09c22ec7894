package rules_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/workload"
)

// jobOf writes a job with one service. The lines of its body start at line 6.
func jobOf(job, service string, body ...string) string {
	return fmt.Sprintf("job %q {\ngroup %[1]q {\nservice {\nname = %q\nport = 8080\n%s\n}\n}\n}\n", job, service, strings.Join(body, "\n"))
}

func sidecarDialling(upstream string, more ...string) string {
	return fmt.Sprintf("connect {\nsidecar_service {\nproxy {\nupstreams {\ndestination_name = %q\nlocal_bind_port = 9000\n%s\n}\n}\n}\n}",
		upstream, strings.Join(more, "\n"))
}

const shopRouter = "traefik.http.routers.shop.rule=Host(`shop`)"

// shopEstate runs the job shop, and two services in the mesh of which only ledger takes every caller.
func shopEstate(t *testing.T) audittest.Input {
	shop := simAt(simInstance("n1", "shop", "_nomad-task-"+catalogtest.AllocationID(1)+"-group-shop-shop-8080", shopRouter, "v1"), "10.0.0.1", 8080)
	shop = simMeta(shop, "external-source", "nomad")
	return audittest.Input{
		Snapshot: catalogtest.MeshOf(t, slices.Concat([]catalog.Instance{shop}, inMesh("ledger"), inMesh("vault")), catalogtest.Allowing("*", "ledger")),
		Links:    linksOf(catalog.SiteLinks{DefaultIntention: "deny"}),
		Settings: audit.Settings{BeforeMerge: true, OwnerKeys: []string{"team"}}, Now: catalogtest.Time,
	}
}

func TestWhatAJobWouldBreakIsFoundAtItsLine(t *testing.T) {
	for name, c := range map[string]struct{ job, want, words string }{
		"inherited tags":  {jobOf("blog", "blog", jobTags("traefik.http.routers.blog.rule=Host(`blog`)"), sidecarDialling("ledger", typedUpstream)), "routing-conflict new.nomad:8", "inherited"},
		"a plain job":     {jobOf("blog", "blog", jobTags("traefik.http.routers.blog.rule=Host(`blog`)")), "", ""},
		"a taken router":  {jobOf("blog", "blog", jobTags("traefik.http.routers.shop.rule=Host(`blog`)")), "rejected-route new.nomad:6", `Traefik drops the router "shop"`},
		"a taken name":    {jobOf("blog", "shop"), "duplicate-owner new.nomad:3", "takes a service name that is in use"},
		"a good upstream": {jobOf("blog", "blog", sidecarDialling("ledger", typedUpstream)), "", ""},
		"a typo":          {jobOf("blog", "blog", sidecarDialling("ledgr", typedUpstream)), "dangling-reference new.nomad:9", `the nearest name is "ledger"`},
		"a denial":        {jobOf("blog", "blog", sidecarDialling("vault", typedUpstream)), "denied-upstream new.nomad:9", "no intention allows"},
		"a datacenter":    {jobOf("blog", "blog", sidecarDialling("ledger", typedUpstream, `datacenter = "dc9"`)), "dangling-reference new.nomad:9", `"dc9"`},
		"a loop":          {jobOf("blog", "blog", sidecarDialling("ledger")), "reregistration-loop new.nomad:9", "destination_type"},
		"a variable":      {jobOf("blog", "blog", jobTags("env=${NOMAD_METAA_env}")), "unexpanded-variable new.nomad:6", "NOMAD_METAA_env"},
		"known variables": {jobOf("blog", "blog", jobTags("${NOMAD_ALLOC_ID}", "${attr.kernel.name}", "${meta.rack}")), "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			in := shopEstate(t)
			in.Specs = specFolder(t, map[string]string{"shop.nomad": jobOf("shop", "shop", jobTags(shopRouter, "v1")), "new.nomad": c.job})
			var got []string
			for _, f := range audittest.Run(in).Findings {
				if f.Planned {
					got = append(got, f.Rule+" "+f.Source.String())
					testenv.Contains(t, f.Message+f.Actual.String(), "once the specs are applied", c.words)
					testenv.Same(t, f.Severity <= finding.Warning, true)
				}
				testenv.Same(t, strings.Contains(f.Message, "retired"), false)
			}
			testenv.Same(t, strings.Join(got, "; "), c.want)
		})
	}
}

func TestAChangeToAJobIsNoConflictWithItself(t *testing.T) {
	for name, job := range map[string]string{
		"a new version":   jobOf("shop", "shop", `tags = ["`+shopRouter+`", "v2"]`),
		"a new rule":      jobOf("shop", "shop", "tags = [\"traefik.http.routers.shop.rule=Host(`store`)\"]"),
		"a renamed group": strings.Replace(jobOf("shop", "shop", `tags = ["`+shopRouter+`", "v1"]`), `group "shop"`, `group "web"`, 1),
	} {
		in := shopEstate(t)
		in.Specs = specFolder(t, map[string]string{"shop.nomad": job})
		for _, f := range audittest.Run(in).Findings {
			if f.Planned {
				t.Errorf("%s: %s: %s", name, f.Rule, f.Message)
			}
		}
	}
}

func TestLiveNomadTellsWhoseARenamedServiceWas(t *testing.T) {
	for job, conflicts := range map[string]int{"shop": 0, "other": 1} {
		in := shopEstate(t)
		in.Specs = specFolder(t, map[string]string{"shop.nomad": jobOf("shop", "store", jobTags(shopRouter))})
		in.Live = audittest.Allocations(false, map[int]workload.Replica{1: {Job: &spec.Job{Namespace: "default", Name: job}}})
		got := audittest.FindingsOf(audittest.Run(in), "rejected-route")
		testenv.Same(t, len(got), conflicts)
	}
}

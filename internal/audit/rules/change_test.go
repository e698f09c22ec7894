package rules_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/rules"
	"consul-auditor/internal/baseline"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/report"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

// repository holds spec files by their path. In a change, an empty text deletes the file.
type repository map[string]string

func jobTags(tags ...string) string { return `tags = ["` + strings.Join(tags, `", "`) + `"]` }

func routerFor(router, host string) string {
	return "traefik.http.routers." + router + ".rule=Host(`" + host + "`)"
}

// inGroup adds lines to the group of a job.
func inGroup(job string, lines ...string) string {
	return strings.Replace(job, "\nservice {", "\n"+strings.Join(lines, "\n")+"\nservice {", 1)
}

const typedUpstream = `destination_type = "service"`

// baseRepository declares the job shop, and ledger with its intentions.
var baseRepository = repository{
	"shop.nomad":  jobOf("shop", "shop", jobTags(shopRouter, "v1")),
	"ledger.json": `{"service": {"name": "ledger", "connect": {"sidecar_service": {}}}}`,
	"allow.json":  catalogtest.Allowing("*", "ledger"),
}

// troubledEstate runs what baseRepository declares. Beside that, till dials ledger and the peer east, which is failing;
// wiki is down; and c1 and c2 fight over a router.
func troubledEstate(t *testing.T) audittest.Input {
	shop := simAt(simInstance("n1", "shop", "_nomad-task-"+catalogtest.AllocationID(1)+"-group-shop-shop-8080", shopRouter, "v1"), "10.0.0.1", 8080)
	till := inMesh("till", "ledger", "vault")
	till[1].Proxy.Upstreams = append(till[1].Proxy.Upstreams, catalog.Upstream{Name: "pay", Peer: "east"})
	others := []catalog.Instance{simMeta(shop, "external-source", "nomad"), simCritical(claiming("wiki", "wiki")), claiming("c1", "c"), claiming("c2", "c")}
	return audittest.Input{
		Snapshot: catalogtest.MeshOf(t, slices.Concat(others, till, inMesh("ledger"), inMesh("vault")),
			catalogtest.Allowing("*", "ledger"), catalogtest.Allowing("till", "vault")),
		Links:    linksOf(catalog.SiteLinks{DefaultIntention: "deny", Peerings: []catalog.Peering{{Name: "east", State: catalog.PeeringFailing}}}),
		Settings: audit.Settings{BeforeMerge: true, FromSnapshot: true}, Now: catalogtest.Time,
	}
}

func (r repository) with(change repository) repository {
	changed := maps.Clone(r)
	maps.Copy(changed, change)
	maps.DeleteFunc(changed, func(_, text string) bool { return text == "" })
	return changed
}

// planOf audits a change as the workflow does: against the saved report of its base.
func planOf(t *testing.T, base, change repository) *finding.Result {
	in := troubledEstate(t)
	in.Specs = specFolder(t, base)
	var saved strings.Builder
	testenv.Must(t, report.Write(&saved, report.JSON, audittest.Run(in), report.Options{}))
	path := filepath.Join(t.TempDir(), "base.json")
	testenv.Must(t, os.WriteFile(path, []byte(saved.String()), 0o600))
	earlier, err := baseline.Read(path)
	testenv.Must(t, err)

	in.Specs = specFolder(t, base.with(change))
	in.Settings.DeclaredBefore = earlier.Declared
	result := audittest.Run(in)
	earlier.Mark(result, true)
	earlier.MarkPlan(result, rules.All)
	return result
}

// breaksOf lists what fails the workflow as "RULE FILE", and gives the messages too.
func breaksOf(result *finding.Result) (breaks, messages string) {
	var lines []string
	for _, f := range result.Findings {
		if f.Plan == finding.PlanBreak && f.Severity > finding.Info {
			lines = append(lines, f.Rule+" "+f.Source.File)
			messages += f.Message + "\n"
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "; "), messages
}

func TestHarmlessChangesBreakNothing(t *testing.T) {
	news := jobOf("news", "news", jobTags(shopRouter))
	withCanary := func(body ...string) string { return inGroup(jobOf("shop", "shop", body...), "update { canary = 1 }") }
	stripping := func(job string) string {
		return jobOf(job, job, jobTags("traefik.http.routers."+job+".middlewares=m", "traefik.http.middlewares.m.stripprefix.prefixes=/a"))
	}
	unnamed := func(job string) string {
		sidecar := strings.Replace(sidecarDialling("vault", typedUpstream), "proxy {", jobTags("proxy")+"\nproxy {", 1)
		return "variable \"env\" {}\n" + jobOf(job, "app-${var.env}", jobTags(routerFor("${var.env}", job)), sidecar)
	}
	for name, change := range map[string]repository{
		"none":                          {},
		"a renamed service":             {"shop.nomad": jobOf("shop", "store", jobTags(shopRouter))},
		"a router from a deleted job":   {"shop.nomad": "", "news.nomad": news},
		"a router from an emptied job":  {"shop.nomad": inGroup(baseRepository["shop.nomad"], "count = 0"), "news.nomad": news},
		"a definition becomes a job":    {"ledger.json": "", "ledger.nomad": jobOf("ledger", "ledger", "connect {\nsidecar_service {}\n}")},
		"a job becomes a definition":    {"shop.nomad": "", "shop.json": `{"service": {"name": "shop"}}`},
		"moved files":                   {"ledger.json": "", "allow.json": "", "a/l.json": baseRepository["ledger.json"], "a/i.json": baseRepository["allow.json"]},
		"a canary with the same router": {"shop.nomad": withCanary(jobTags(shopRouter, "v2"))},
		"a canary with its own router":  {"shop.nomad": withCanary(jobTags(routerFor("shop", "store")), "canary_"+jobTags(routerFor("next", "next")))},
		"one middleware twice":          {"a.nomad": stripping("a"), "b.nomad": stripping("b")},
		"a port's variables": {"shop.nomad": inGroup(
			jobOf("shop", "shop", jobTags(shopRouter, "${NOMAD_PORT_web_ui}", "${NOMAD_HOST_ADDR_web_ui}", "${NOMAD_ALLOC_INDEX}")), "network {\nport \"web-ui\" {}\n}",
		)},
		"names that may differ": {"a.nomad": unnamed("a"), "b.nomad": unnamed("b")},
	} {
		t.Run(name, func(t *testing.T) {
			_, messages := breaksOf(planOf(t, baseRepository, change))
			testenv.Same(t, messages, "")
		})
	}
}

func TestWhatAChangeWouldBreak(t *testing.T) {
	shopWith := func(body ...string) repository { return repository{"shop.nomad": jobOf("shop", "shop", body...)} }
	cartWith := func(body ...string) repository { return repository{"cart.nomad": jobOf("cart", "cart", body...)} }
	withCanary := func(body ...string) repository {
		return repository{"shop.nomad": inGroup(jobOf("shop", "shop", body...), "update { canary = 1 }")}
	}
	stripping := func(job string) string {
		return jobOf(job, job, jobTags("traefik.http.routers."+job+".middlewares=m", "traefik.http.middlewares.m.stripprefix.prefixes=/"+job))
	}
	for name, c := range map[string]struct {
		change      repository
		want, words string
	}{
		"a variable in an edited tag": {shopWith(jobTags(routerFor("shop", "${NOMAD_JOBNAME}"), "v1")), "unexpanded-variable shop.nomad", "${NOMAD_JOBNAME} would be"},
		"a variable in a sidecar's tags": {
			cartWith("connect {\nsidecar_service {\n" + jobTags("${NOMAD_JOBNAME}") + "\n}\n}"), "unexpanded-variable cart.nomad", "${NOMAD_JOBNAME}",
		},
		"a variable that a sidecar inherits": {
			cartWith(jobTags("${NOMAD_JOBNAME}"), "connect {\nsidecar_service {}\n}"), "unexpanded-variable cart.nomad", "${NOMAD_JOBNAME}",
		},
		"no such port":          {shopWith(jobTags(shopRouter, "${NOMAD_PORT_htpp}")), "unexpanded-variable shop.nomad", "NOMAD_PORT_htpp"},
		"a variable in a name":  {repository{"cart.nomad": jobOf("cart", "cart-${NOMAD_ALLOC_IDX}")}, "unexpanded-variable cart.nomad", "in the name"},
		"a deleted destination": {repository{"ledger.json": ""}, "dangling-reference ledger.json", `no longer declare "ledger"`},
		"a dropped sidecar":     {repository{"ledger.json": `{"service": {"name": "ledger"}}`}, "dangling-reference ledger.json", "has no sidecar"},
		"a deleted intention":   {repository{"allow.json": ""}, "denied-upstream allow.json", "service-intentions/ledger"},
		"a deleted destination that is still described": {
			repository{"ledger.json": "", "services.yaml": "services: [{name: ledger}]"}, "dangling-reference ledger.json", "no service of this name",
		},
		"an undeclared service's router": {cartWith(jobTags(routerFor("c", "cart"))), "rejected-route cart.nomad", `"c1", "c2" and "cart"`},
		"the router of one that is down": {cartWith(jobTags(routerFor("wiki", "cart"))), "rejected-route cart.nomad", `router "wiki"`},
		"a canary with another rule":     {withCanary(jobTags(routerFor("shop", "store"))), "rejected-route shop.nomad", "as long as a canary runs"},
		"canary tags with another rule": {
			withCanary(jobTags(shopRouter, "v1"), "canary_"+jobTags(routerFor("shop", "next"))), "rejected-route shop.nomad", "as long as a canary runs",
		},
		"two forms of a middleware": {
			repository{"a.nomad": stripping("a"), "b.nomad": stripping("b")}, "rejected-route a.nomad; rejected-route b.nomad", `middleware "m"`,
		},
		"a failing peer": {cartWith(sidecarDialling("pay", typedUpstream, `destination_peer = "east"`)), "peering-broken cart.nomad", "is failing"},
		"a job's name":   {repository{"shop.json": `{"service": {"name": "shop"}}`}, "duplicate-owner shop.json", "takes a service name"},
		"a name that is known in part": {
			repository{"cart.nomad": "variable \"env\" {}\n" + jobOf("cart", "cart-${var.env}", jobTags(routerFor("shop", "cart")))},
			"rejected-route cart.nomad", `router "shop"`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			breaks, messages := breaksOf(planOf(t, baseRepository, c.change))
			testenv.Same(t, breaks, c.want)
			testenv.Contains(t, messages, c.words)
		})
	}
}

func TestAFaultInTheBaselineHidesNoNewOne(t *testing.T) {
	base := baseRepository.with(repository{
		"cart.nomad": jobOf("cart", "cart", jobTags(routerFor("shop", "cart"), "${NOMAD_ONE}")),
		"ship.nomad": jobOf("ship", "ship", sidecarDialling("ledgr", typedUpstream)),
	})
	for name, c := range map[string]struct {
		change repository
		want   string
	}{
		"a third claimant":          {repository{"zed.nomad": jobOf("zed", "zed", jobTags(routerFor("shop", "zed")))}, "rejected-route zed.nomad"},
		"a second caller":           {repository{"zed.nomad": jobOf("zed", "zed", sidecarDialling("ledgr", typedUpstream))}, "dangling-reference zed.nomad"},
		"a second router":           {repository{"cart.nomad": jobOf("cart", "cart", jobTags(routerFor("shop", "cart"), routerFor("wiki", "cart")))}, "rejected-route cart.nomad"},
		"a second variable":         {repository{"cart.nomad": jobOf("cart", "cart", jobTags("${NOMAD_ONE}", "${NOMAD_TWO}"))}, "unexpanded-variable cart.nomad"},
		"the victim's next version": {repository{"shop.nomad": jobOf("shop", "shop", jobTags(shopRouter, "v2"))}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			breaks, _ := breaksOf(planOf(t, base, c.change))
			testenv.Same(t, breaks, c.want)
		})
	}
}

func TestAPlanSaysWhatItCouldNotJudge(t *testing.T) {
	for name, c := range map[string]struct {
		change      repository
		what, words string
	}{
		"a new prepared query": {
			repository{"cart.nomad": jobOf("cart", "cart", sidecarDialling("nearest", `destination_type = "prepared_query"`))},
			"once the specs are applied, the references to 1 service (nearest)", "query that was not asked about",
		},
		"a deleted file": {repository{"shop.nomad": ""}, `whether Consul will lose "shop"`, "assumes"},
		"a job that need not run": {
			repository{"cart.nomad": inGroup(jobOf("cart", "cart"), "scaling {\nmin = 0\nmax = 2\n}")}, `what a change to "cart"`, "must run",
		},
		"a file that has become a template": {
			repository{"shop.nomad": "[[ if .enabled ]]\n" + baseRepository["shop.nomad"] + "[[ end ]]\n"}, `what a change to "shop"`, "cannot be read in full",
		},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.Contains(t, audittest.WhyUnchecked(planOf(t, baseRepository, c.change), c.what), c.words)
		})
	}
}

func TestAPlanInMarkdownAgreesWithItsTitle(t *testing.T) {
	markdownOf := func(change repository) string {
		var text strings.Builder
		testenv.Must(t, report.Write(&text, report.Markdown, planOf(t, baseRepository, change), report.Options{}))
		return text.String()
	}
	loop := markdownOf(repository{"cart.nomad": jobOf("cart", "cart", sidecarDialling("ledger"))})
	testenv.Contains(t, loop, "it would break nothing", "## Of note, and no fault", "cart.nomad:9", "Nomad sends  (absent)", `Consul holds "service"`)
	misspelt := markdownOf(repository{"cart.nomad": jobOf("cart", "cart", sidecarDialling("legder", typedUpstream))})
	testenv.Contains(t, misspelt, "it would cause 1 fault", "## What it would break")

	idleSource := markdownOf(repository{"idle.json": catalogtest.Allowing("nobody", "till")})
	testenv.Contains(t, idleSource, "it would break nothing", "## Of note, and no fault")
	testenv.Same(t, strings.Contains(idleSource, "What it would break"), false)
}

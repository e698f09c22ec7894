package rules_test

import (
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/traefik"
)

func serving(router string, form traefik.ServedRouter) *traefik.Served {
	return &traefik.Served{Routers: map[traefik.RouterName][]traefik.ServedRouter{{Protocol: "http", Name: router}: {form}}}
}

// routedAt gives an instance with a passing check.
func routedAt(service string, port int, tags ...string) catalog.Instance {
	return simCheck(simAt(simInstance("n1", service, service, tags...), "", port), "alive", catalog.Passing)
}

func TestRoutesThatTheTagsAloneCondemn(t *testing.T) {
	const rule, rejected = "traefik.http.routers.shop.rule=Host(`a`)", "rejected-route web tags"
	unchecked := routedAt("web", 80, "urlprefix-/shop")
	unchecked.Checks = nil
	for name, c := range map[string]struct {
		instance catalog.Instance
		words    string
	}{
		"a router":              {routedAt("web", 80, rule), ""},
		"no port":               {routedAt("web", 0, rule), "with no port"},
		"a port in the tags":    {routedAt("web", 0, rule, "traefik.http.services.shop.loadbalancer.server.port=80"), ""},
		"Traefik's own service": {routedAt("web", 0, rule, "traefik.http.routers.shop.service=api@internal"), ""},
		"a rule on a service":   {routedAt("web", 80, "traefik.enable=true", "traefik.http.services.shop.rule=Host(`a`)"), "skips the whole instance"},
		"a near miss":           {routedAt("web", 80, "traefik.http.router.shop.rule=Host(`a`)"), `wants "routers"`},
		"a key of the future":   {routedAt("web", 80, rule, "traefik.http.routers.shop.quantum=on"), ""},
		"a doubtful rule":       {routedAt("web", 80, "traefik.http.routers.shop.rule=Host(`a`,`b`)"), ""},
		"Fabio":                 {routedAt("web", 80, "urlprefix-/shop"), ""},
		"Fabio and no check":    {unchecked, "no check"},
		"Fabio and a quote":     {routedAt("web", 80, "urlprefix-/shop", `size=5"`), "double quote"},
		"a quote alone":         {routedAt("web", 80, `size=5"`), ""},
		"Fabio and no slash":    {routedAt("web", 80, "urlprefix-shop.example"), "no slash"},
		"Fabio over TCP":        {routedAt("web", 80, "urlprefix-:3306 proto=tcp"), ""},
	} {
		t.Run(name, func(t *testing.T) {
			result := audittest.Run(audittest.Input{Snapshot: catalogtest.New(&c.instance), Now: catalogtest.Time})
			if c.words == "" {
				audittest.WantVerdict(t, result, "")
				return
			}
			testenv.Contains(t, audittest.WantVerdict(t, result, rejected).Message, c.words)
		})
	}
}

func TestBothTeamsOfARouterConflictAreNamed(t *testing.T) {
	result := audittest.Run(audittest.Input{Snapshot: catalogtest.MeshOf(t, []catalog.Instance{
		routedAt("blog", 81, "traefik.http.routers.site.rule=Host(`blog`)"), routedAt("shop", 80, "traefik.http.routers.site.rule=Host(`shop`)"),
	})})
	f := audittest.WantVerdict(t, result, "rejected-route blog tags")
	testenv.Same(t, f.Severity, finding.Error)
	testenv.Same(t, cutOffBy(f), []string{"shop"})
	testenv.Contains(t, audittest.WhyUnchecked(result, "whether Traefik serves"), "without --traefik")
}

func TestARouterGetsTimeToAppearInTraefik(t *testing.T) {
	const rule = "Host(`a`)"
	in := audittest.Input{
		Snapshot: catalogtest.MeshOf(t, []catalog.Instance{routedAt("web", 80, "traefik.enable=true", "traefik.http.routers.shop.rule="+rule)}),
		Traefik:  &traefik.Served{}, Now: catalogtest.Time, Watching: true,
	}
	audittest.WantVerdict(t, in.Advance(), "")
	in.Now = in.Now.Add(36 * time.Second)
	f := audittest.WantVerdict(t, in.Advance(), "rejected-route web tags")

	// Traefik drops the routes of a service that is down, which shows nothing about its tags.
	whole := in.Snapshot
	in.Snapshot = catalogtest.MeshOf(t, []catalog.Instance{simCritical(routedAt("web", 80, "traefik.http.routers.shop.rule="+rule))})
	testenv.Same(t, resolves(in.Advance(), f), false)

	in.Snapshot, in.Traefik = whole, serving("shop", traefik.ServedRouter{Rule: rule})
	testenv.Same(t, resolves(in.Advance(), f), true)
}

// claiming gives an instance that asks for some routers, each with the rule of its own host.
func claiming(service string, routers ...string) catalog.Instance {
	var tags []string
	for _, router := range routers {
		tags = append(tags, "traefik.http.routers."+router+".rule=Host(`"+service+"`)")
	}
	return simCheck(simAt(simInstance("n-"+service, service, service, tags...), service+".internal", 80), "alive", catalog.Passing)
}

func TestAConflictIsOneFindingWhoeverJoinsOrLeavesIt(t *testing.T) {
	in := audittest.Input{Now: catalogtest.Time}
	auditOf := func(services ...string) *finding.Result {
		var instances []catalog.Instance
		for _, service := range services {
			instances = append(instances, claiming(service, "c"))
		}
		in.Snapshot = catalogtest.MeshOf(t, instances)
		return in.Advance()
	}
	first := audittest.WantVerdict(t, auditOf("c1", "c2"), "rejected-route c1 tags")
	joined := audittest.WantVerdict(t, auditOf("a0", "c1", "c2"), "rejected-route c1 tags")
	left := audittest.WantVerdict(t, auditOf("a0", "c2"), "rejected-route a0 tags")
	testenv.Same(t, []string{joined.ID, left.ID}, []string{first.ID, first.ID})
	testenv.Same(t, resolves(auditOf("c2"), first), true)
}

func TestASilenceForOneRouterHidesNoOther(t *testing.T) {
	shop := claiming("shop", "shop")
	in := audittest.Input{Snapshot: catalogtest.MeshOf(t, []catalog.Instance{shop, claiming("c1", "c"), claiming("c2", "c")}), Now: catalogtest.Time}
	silenced := audittest.WantVerdict(t, in.Advance(), "rejected-route c1 tags")
	in.Waivers = []finding.Waiver{{Selector: finding.Selector{ID: silenced.ID}, SilenceID: "s1", Reason: "known"}}
	audittest.WantVerdict(t, in.Advance(), "")

	taker := claiming("c1", "c", "shop")
	taker.Modify = shop.Modify + 1
	in.Snapshot = catalogtest.MeshOf(t, []catalog.Instance{shop, taker, claiming("c2", "c")})
	f := audittest.WantVerdict(t, in.Advance(), "rejected-route shop tags")
	testenv.Contains(t, f.Message, `drops the router "shop"`)
	testenv.Same(t, f.IsAnnounced(), true)
}

func TestTraefiksAnswerHidesNoSlip(t *testing.T) {
	const rule = "traefik.http.routers.web.rule=Host(`web`)"
	second := func(tags ...string) catalog.Instance {
		i := routedAt("web", 81, tags...)
		i.ID = "web-2"
		return i
	}
	for name, c := range map[string]struct {
		instances []catalog.Instance
		want      []string
		words     string
	}{
		"a misspelt protocol": {
			[]catalog.Instance{routedAt("web", 80, "traefik.enable=true", "traefik.htpp.routers.web.rule=Host(`www`)")},
			[]string{"error web tags"}, "ignores the tag",
		},
		"one bad instance": {
			[]catalog.Instance{routedAt("web", 80, rule), second(rule, "traefik.http.routers.web.priority=high")},
			[]string{"warning web tags"}, "served without 1 instance: a tag's priority is not a whole number",
		},
		"two good instances": {[]catalog.Instance{routedAt("web", 80, rule), second(rule, "traefik.http.routers.web.priority=0")}, nil, ""},
	} {
		t.Run(name, func(t *testing.T) {
			for _, answer := range []*traefik.Served{nil, serving("web", traefik.ServedRouter{Rule: "Host(`web`)"})} {
				result := audittest.Run(audittest.Input{Snapshot: catalogtest.MeshOf(t, c.instances), Traefik: answer, Now: catalogtest.Time})
				testenv.Same(t, audittest.FindingsOf(result, "rejected-route"), c.want)
				if c.want != nil {
					testenv.Contains(t, audittest.FindingOf(t, result, "rejected-route").Message, c.words)
				}
			}
		})
	}
}

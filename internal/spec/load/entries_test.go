package load_test

import (
	"os/exec"
	"strings"
	"testing"

	"consul-auditor/internal/spec/load"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

func TestAnEntryIsRefusedIfConsulRefusesIt(t *testing.T) {
	agent := consultest.Start(t, consultest.Options{})
	t.Chdir(t.TempDir())
	writeToConsul := func(path string) ([]byte, error) {
		return exec.Command(consultest.Binary(), "config", "write", "-http-addr", agent.Addr, path).CombinedOutput()
	}
	given := map[string]string{
		"proxy.hcl":    `Kind = "proxy-defaults", Name = "global", Config { protocol = "http" }`,
		"resolver.hcl": `Kind = "service-resolver", Name = "web", Subsets { v1 {} }`,
	}
	write(t, given)
	for path := range given {
		_, err := writeToConsul(path)
		testenv.Must(t, err)
	}
	//nolint:misspell // The slips are the point.
	for _, c := range []struct{ kind, name, body, want string }{
		{"service-defaults", "a", `Protocol = "http", max_inbound_connections = 3, Meta { Protocl = "x" }`, ""},
		{"service-defaults", "a", `Protocl = "http"`, `no key "Protocl" here; the nearest is "Protocol"`},
		{"service-defaults", "a", `UpstreamConfig { Overrides = [{ Name = "b", Limits { MaxConections = 1 } }] }`, `the nearest is "MaxConnections"`},
		{"proxy-defaults", "web", ``, `must be "global"`},
		{"service-splitter", "a", `Splits = [{ Weight = 33.333, Service = "b" }, { Weight = 66.667 }]`, ""},
		{"service-splitter", "a", `Splits = [{ Weight = "100", Service = "b" }, { Service = "c" }]`, ""},
		{"service-splitter", "a", `Splits = [{ Weight = 60, Service = "b" }, { Weight = 60 }]`, "add up to 120"},
		{"service-splitter", "a", `Splits = [{ Weight = 33.3, Service = "b" }, { Weight = 66.6 }]`, "add up to 99.9"},
		{"service-splitter", "a", ``, "add up to 0"},
		{"service-splitter", "web", `Splits = [{ Weight = 100, ServiceSubset = "v2" }]`, `Splits[0] leads to the subset "v2"`},
		{"service-router", "web", `Routes = [{ Destination { ServiceSubset = "v1" } }]`, ""},
		{"service-router", "a", `Routes = [{ Destination { Service = "web", service_subset = "v2" } }]`, `the subset "v2" of "web", which its resolver`},
		{"service-router", "a", `Routes = [{ Match { HTTP { PathPrefix = "api" } } }]`, "must start with a slash"},
		{"service-router", "a", `Routes = [{ Match { HTTP { PathPrefix = "/a", PathRegex = "a" } } }]`, "only one of"},
		{"service-router", "a", `Routes = [{ Destination { PrefixRewrite = "/" } }]`, "needs a PathExact or PathPrefix"},
		{"service-resolver", "b", `DefaultSubset = "v1", Subsets { v1 { OnlyPassing = true } }, Failover { "*" { Service = "web" } }`, ""},
		{"service-resolver", "b", `Subsets { v1 { Filtre = "x" } }`, `the nearest is "Filter"`},
		{"service-resolver", "b", `DefaultSubset = "v1"`, `DefaultSubset names the subset "v1"`},
		{"service-resolver", "b", `Failover { v1 { Service = "web" } }`, `Failover names the subset "v1"`},
		{"service-resolver", "b", `Failover { "*" { ServiceSubset = "v1" } }`, `Failover.* names the subset "v1"`},
		{"service-resolver", "b", `Redirect { Service = "web", ServiceSubset = "v2" }`, `Redirect leads to the subset "v2"`},
		{"service-resolver", "b", `Redirect { Service = "web" }, Failover { "*" { Service = "c" } }`, "both Redirect and Failover"},
		{"service-intentions", "a", `Sources = [{ Name = "b", Action = "allow" }, { Name = "b", Peer = "p", Action = "deny" }]`, ""},
		{"service-intentions", "a", ``, "at least one source"},
		{"service-intentions", "a", `Sources = [{ Name = "b" }]`, "either Action or Permissions"},
		{"service-intentions", "a", `Sources = [{ Name = "b", Action = "Allow" }]`, "must be allow or deny"},
		{"service-intentions", "a", `Sources = [{ Name = "b", Action = "allow" }, { Name = "b", Action = "deny" }]`, "given twice"},
	} {
		write(t, map[string]string{"entry.hcl": `Kind = "` + c.kind + `", Name = "` + c.name + "\"\n" + c.body + "\n"})
		set := load.Load([]load.Path{{Path: "."}}, nil)
		said, err := writeToConsul("entry.hcl")
		got := strings.Join(summary(set), "\n")
		if (err != nil) != (got != "") || (got == "") != (c.want == "") || !strings.Contains(got, c.want) || len(set.Unchecked) > 0 {
			t.Errorf("%s\nthe auditor: %s %v\nConsul: %s", c.body, got, set.Unchecked, said)
		}
	}
}

package jobspec

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/spectest"
	"consul-auditor/internal/testkit/testenv"
)

// The catalogs in testdata were recorded from Nomad 1.11.3 and Consul 1.14.11.

func recorded(t *testing.T, folder, name string) *catalog.Snapshot {
	t.Helper()
	checks := ""
	if folder == "01-names" {
		checks = filepath.Join("testdata", folder, "checks.json")
	}
	return catalogtest.Load(t, filepath.Join("testdata", folder, name), checks)
}

func recordedJob(t *testing.T, folder, name string) *spec.Set {
	t.Helper()
	var options spec.Options
	if folder == "03-hcl2" {
		options = spec.Options{
			Vars: map[string]string{"release": "1.4.2"}, EnvVars: map[string]string{"zone": "eu1"},
			VarFiles: []string{"testdata/03-hcl2/prod.vars.hcl"},
		}
	}
	return mustRead(t, fileAt(t, filepath.Join("testdata", folder, name), options))
}

func TestEveryFormOfEveryJobMatchesItsCatalog(t *testing.T) {
	jobs, _ := filepath.Glob("testdata/[0-9]*/job.*")
	if len(jobs) != 20 {
		t.Fatalf("found %d job files", len(jobs))
	}
	for _, path := range jobs {
		folder, name := filepath.Base(filepath.Dir(path)), filepath.Base(path)
		t.Run(folder+"/"+name, func(t *testing.T) {
			set := recordedJob(t, folder, name)
			switch folder {
			case "04-canary":
				settled := "catalog.1-v1.json"
				if strings.Contains(name, "v2") {
					settled = "catalog.3-promoted.json"
				}
				spectest.WantVerdicts(t, spectest.Verdicts(set, recorded(t, folder, settled), finding.Info))
				spectest.WantVerdicts(t, spectest.Verdicts(set, recorded(t, folder, "catalog.2-canary.json"), finding.Warning))
			case "09-connect":
				// Sidecars are held against real Nomad in cmd/auditor. Here, every form must say the same of them.
				testenv.Same(t, sidecarsOf(set), sidecarsOf(recordedJob(t, folder, "job.inspect.json")))
			case "13-namespace":
				spectest.WantVerdicts(t, spectest.Verdicts(set, recorded(t, folder, "catalog.json"), finding.Info), "namespace-drift nsjob namespace")
			default:
				spectest.WantVerdicts(t, spectest.Verdicts(set, recorded(t, folder, "catalog.json"), finding.Info))
			}
		})
	}
}

func TestUnsetVariablesAreNoDrift(t *testing.T) {
	set := mustRead(t, fileAt(t, "testdata/03-hcl2/job.nomad.hcl", spec.Options{Vars: map[string]string{"env": "PROD", "zone": "eu1"}}))
	spectest.WantVerdicts(t, spectest.Verdicts(set, recorded(t, "03-hcl2", "catalog.json"), finding.Info))
}

func TestAlteredCatalogsShowTheirDrift(t *testing.T) {
	type instance = catalog.Instance
	setTag := func(at int, tag string) func(*instance) { return func(i *instance) { i.Tags[at] = tag } }
	reverse := func(i *instance) { slices.Reverse(i.Tags) }
	for _, c := range []struct {
		folder, service string
		// alter is applied to every instance of the service. Nil removes them.
		alter func(*instance)
		want  string
	}{
		{"01-names", "t-shop-display-web-app", reverse, "tag-order t-shop-display-web-app tags"},
		{"01-names", "t-shop-display-web-app", setTag(5, "pad"), "tag-drift t-shop-display-web-app tags"},
		{"01-names", "t-shop-display-web-app", func(i *instance) { i.Checks = nil }, "check-drift t-shop-display-web-app checks"},
		{"01-names", "g-shop-display-web-group", setTag(0, "job=shop-display"), "tag-drift g-shop-display-web-group tags"},
		{"01-names", "noport", func(i *instance) { i.Port = 1 }, "field-drift noport port"},
		{"01-names", "shop-display-web", nil, "missing-service shop-display-web"},
		{"02-runtime-vars", "payments-ledger-grp", setTag(19, "tier=job"), "tag-drift payments-ledger-grp tags"},
		{"02-runtime-vars", "payments-ledger-task", setTag(15, "mapped=1"), "tag-drift payments-ledger-task tags"},
		{"02-runtime-vars", "payments-ledger-grp", func(i *instance) { delete(i.Meta, "rack") }, "meta-drift payments-ledger-grp meta.rack"},
		{"03-hcl2", "search-fn", setTag(7, "sum=000000"), "tag-drift search-fn tags"},
		{"03-hcl2", "search-prod-public", func(i *instance) { i.Meta["n"] = "1" }, "meta-drift search-prod-public meta.n"},
		{"04-canary", "checkout", func(i *instance) { i.Meta["extra"] = "x" }, "meta-drift checkout meta.extra"},
		{"04-canary", "checkout-plain", setTag(1, "v0"), "tag-drift checkout-plain tags"},
		{"06-provider-count0", "mixed-life", nil, "missing-service mixed-life job"},
		{"08-periodic", "report-run", setTag(2, "parent=other"), "tag-drift report-run tags"},
		{"08-periodic", "report-run", nil, ""},
		{"12-json", "jsonjob-g", setTag(0, "x"), "tag-drift jsonjob-g tags"},
	} {
		t.Run(c.folder+" "+c.want, func(t *testing.T) {
			job, name := "job.nomad.hcl", "catalog.json"
			switch c.folder {
			case "12-json":
				job = "job.json"
			case "04-canary":
				name = "catalog.1-v1.json"
			}
			snapshot := recorded(t, c.folder, name)
			for key, instances := range snapshot.Services {
				if key.Name == c.service && c.alter == nil {
					delete(snapshot.Services, key)
				} else if key.Name == c.service {
					for _, i := range instances {
						c.alter(i)
					}
				}
			}
			got := spectest.Verdicts(recordedJob(t, c.folder, job), snapshot, finding.Warning)
			if strings.Join(got, "; ") != c.want {
				t.Errorf("got %q", got)
			}
		})
	}
}

func TestAJobOfWhichNothingRunsIsOneFinding(t *testing.T) {
	for named, want := range map[bool]int{true: 1, false: 0} {
		file := fileAt(t, "testdata/01-names/job.nomad.hcl", spec.Options{})
		file.Named = named
		set := mustRead(t, file)
		if all, serious := spectest.Verdicts(set, catalogtest.New(), finding.Info), spectest.Verdicts(set, catalogtest.New(), finding.Warning); len(all) != 1 || len(serious) != want {
			t.Errorf("named %t: findings %q, of which serious %q", named, all, serious)
		}
	}
}

func sidecarsOf(set *spec.Set) (lines []string) {
	for _, s := range set.Services {
		if s.Proxy != nil {
			lines = append(lines, fmt.Sprint(s.Name, spectest.ShowTags(s.Tags), s.Meta, s.Proxy.Upstreams, s.Proxy.BindsOwnPort, len(s.Checks)))
		}
	}
	return lines
}

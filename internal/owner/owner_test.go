package owner

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

var masker = secret.New(secret.NewKey(), []string{"marked-as-sensitive"}, nil)

func newDirectory(rules ...Rule) *Directory {
	d := &Directory{}
	d.Configure(Settings{Keys: []string{"team", "owner"}, Rules: rules})
	return d
}

func seeing(instances ...*catalog.Instance) Evidence {
	return Evidence{Snapshot: catalogtest.New(instances...), Masker: masker, Now: catalogtest.Time}
}

func tagged(service string, tags ...string) *catalog.Instance {
	return &catalog.Instance{Service: service, Tags: tags}
}

func about(service string) *finding.Finding {
	return &finding.Finding{Scope: catalogtest.Scope, Service: service}
}

func TestWhereAnOwnerComesFrom(t *testing.T) {
	d := newDirectory(Rule{finding.Selector{Service: "pay-*"}, "payments"}, Rule{finding.Selector{Node: "db-*"}, "storage"})
	e := seeing(
		tagged("pay-api", "team=other"), tagged("tag", "http", "team= shop "), tagged("second-key", "owner=search"),
		&catalog.Instance{Service: "meta-first", Meta: map[string]string{"team": "meta"}, Tags: []string{"team=tag"}},
		&catalog.Instance{Service: "key-order", Meta: map[string]string{"owner": "second"}, Tags: []string{"team=first"}},
		tagged("near-miss", "team", "team=", "myteam=x"), tagged("long", "team="+strings.Repeat("x", maxName+1)),
		tagged("secret", "team=marked-as-sensitive"), tagged("url", "owner=https://me:hunter2hunter2@a.example"),
		tagged("registered", "team=live"), tagged("lost-its-key"),
	)
	files := &spec.Set{}
	for name, value := range map[string]spec.Pattern{
		"never-seen": spec.Literal("planned"), "registered": spec.Literal("planned"), "lost-its-key": spec.Literal("planned"),
		"variable": spec.Unknown("team"),
	} {
		meta := spec.Meta{Values: map[string]spec.Pattern{"team": value}}
		files.Services = append(files.Services, &spec.Service{Name: spec.Literal(name), Meta: meta})
	}
	e.Specs = []*spec.Set{files}
	d.Learn(e)
	for service, want := range map[string]string{
		"pay-api": "payments", "tag": "shop", "second-key": "search", "meta-first": "meta", "key-order": "first",
		"near-miss": "", "long": "", "secret": "", "url": "", "tag-sidecar-proxy": "shop",
		"never-seen": "planned", "registered": "live", "lost-its-key": "planned", "variable": "", "": "",
	} {
		testenv.Same(t, service+": "+d.Of(about(service)), service+": "+want)
	}
	testenv.Same(t, d.Of(&finding.Finding{Node: "db-1"}), "storage")
	testenv.Same(t, d.Of(&finding.Finding{Kind: "service-defaults", Service: "tag"}), "shop")
	testenv.Same(t, d.Of(&finding.Finding{Scope: catalog.Scope{Datacenter: "elsewhere"}, Service: "tag"}), "")
}

func TestARolloutHandsAServiceOverOnce(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		teams := rapid.Permutation([]string{"a", "b"}).Draw(t, "from and to")
		count := rapid.IntRange(1, 6).Draw(t, "instances")
		d := newDirectory()
		for replaced := range count + 1 {
			var instances []*catalog.Instance
			for n := range count {
				i := tagged("web", "team="+teams[0])
				if n < replaced {
					i = tagged("web", "team="+teams[1])
				}
				i.ID = fmt.Sprint(n)
				instances = append(instances, i)
			}
			d.Learn(seeing(instances...))
			testenv.Same(t, d.Of(about("web")) == teams[1], 2*replaced > count)
		}
	})
}

func TestAServiceThatHasGoneIsForgottenWithItsFindings(t *testing.T) {
	d := newDirectory()
	d.Learn(seeing(tagged("web", "team=shop"), tagged("db", "team=shop")))
	d.Learn(seeing())
	restarted := newDirectory()
	restarted.Recall(d.Unsaved)

	later := seeing()
	later.ExpireBefore = later.Now.Add(time.Second)
	later.Open = map[string]*finding.Finding{"id": about("web")}
	restarted.Learn(later)
	testenv.Same(t, []string{restarted.Of(about("web")), restarted.Of(about("db"))}, []string{"shop", ""})
	testenv.Same(t, restarted.Unsaved, Records{about("db").ServiceKey(): {}})
}

func TestTheIndexAgreesWithAMap(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		got, want := index{}, Records{}
		for range 30 {
			key := about("web").ServiceKey()
			key.Datacenter = rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "datacenter")
			want[key] = Record{Owner: rapid.SampledFrom([]string{"", "shop", "search"}).Draw(t, "owner")}
			got.put(key, want[key])
			for key, record := range want {
				testenv.Same(t, got.ownerOf(key), record.Owner)
			}
		}
	})
}

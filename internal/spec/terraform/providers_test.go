package terraform_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/consulfile"
	"consul-auditor/internal/spec/terraform"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/spectest"
	"consul-auditor/internal/testkit/testenv"
)

const requiredProvider = `
terraform {
  required_providers {
    consul = { source = "registry.terraform.io/hashicorp/consul" }
  }
}
`

func workspaceOf(t *testing.T, configuration string) *workspace {
	return newWorkspace(t, func(dir string) error {
		return os.WriteFile(filepath.Join(dir, "main.tf"), []byte(requiredProvider+configuration), 0o600)
	})
}

func TestProviderAliases(t *testing.T) {
	west := consultest.Start(t, consultest.Options{})
	entry := func(provider, name, protocol string) string {
		return fmt.Sprintf(`resource "consul_config_entry" "%s_%s" {
			provider    = consul.%[1]s
			kind        = "service-defaults"
			name        = %[2]q
			config_json = jsonencode({ Protocol = %q })
		}
		`, provider, name, protocol)
	}
	w := workspaceOf(t, fmt.Sprintf(`provider "consul" { alias = "east" }
		provider "consul" {
			alias   = "west"
			address = %q
		}
		`, west.Addr)+entry("east", "web", "http")+entry("west", "web", "grpc")+entry("west", "db", "tcp"))
	w.run(t, "plan", "-out", "plan")
	plan := w.run(t, "show", "-json", "plan")
	w.run(t, "apply", "plan")
	state := []byte(spectest.Text(t, filepath.Join(w.dir, "terraform.tfstate")))
	eastCatalog, westCatalog := spectest.Scan(t, w.agent), spectest.Scan(t, west)

	for name, text := range map[string][]byte{"plan": plan, "state": state} {
		choose := func(provider string) *spec.File {
			return &spec.File{Path: name, Text: text, Options: spec.Options{Provider: provider}}
		}
		open := spectest.Parse(t, terraform.Read, choose(""))
		spectest.Expect(t, open, eastCatalog)
		testenv.Same(t, open.Partial, []string{name})
		testenv.Contains(t, open.Uncompared[0].What, "consul.east, consul.west")

		spectest.Expect(t, spectest.Parse(t, terraform.Read, choose("consul.east")), eastCatalog)
		ofWest := spectest.Parse(t, terraform.Read, choose("consul.west"))
		spectest.Expect(t, ofWest, westCatalog)
		spectest.Expect(t, ofWest, eastCatalog, "config-entry-drift service-defaults/web Protocol", "config-entry-missing service-defaults/db")

		_, err := terraform.Read(choose("consul.north"))
		testenv.Contains(t, fmt.Sprint(err), "the providers are consul.east, consul.west")
	}

	shown := parse(t, "shown", w.run(t, "show", "-json"))
	spectest.Expect(t, shown, eastCatalog)
	testenv.Contains(t, shown.Uncompared[0].Advice, "pass the state file")
}

func TestAPlanToDestroySaysSo(t *testing.T) {
	const node = "resource \"consul_node\" \"n\" {\n name = \"n\"\n address = \"127.0.0.9\"\n}\n"
	w := workspaceOf(t, node)
	w.run(t, "apply", "-auto-approve")
	read := func(flags ...string) string {
		w.run(t, append([]string{"plan", "-out", "plan"}, flags...)...)
		_, err := terraform.Read(&spec.File{Path: "plan.json", Text: w.run(t, "show", "-json", "plan")})
		return fmt.Sprint(err)
	}
	testenv.Contains(t, read("-destroy"), "a plan to destroy")
	testenv.Contains(t, read("-destroy", "-target", "consul_node.n"), "a plan to destroy")

	for _, retired := range []string{"", strings.Replace(node, "{", "{\n count = 0", 1)} {
		testenv.Must(t, os.WriteFile(filepath.Join(w.dir, "main.tf"), []byte(requiredProvider+retired), 0o600))
		testenv.Contains(t, read(), "without a Consul service")
	}
}

func TestAPlanShowsTheProvidersOwnMistake(t *testing.T) {
	w := workspaceOf(t, `resource "consul_config_entry" "http" {
		kind        = "service-defaults"
		name        = "web"
		config_json = jsonencode({ Protocol = "http" })
	}
	resource "consul_config_entry_service_intentions" "web" {
		name = consul_config_entry.http.name
		sources {
			name = "cart"
			permissions {
				action = "allow"
				http { path_regex = "/v[12]" }
			}
		}
	}
	`)
	planned := w.plan(t, "plan")
	w.run(t, "apply", "plan")
	const drift = "config-entry-drift service-intentions/web Sources[cart].Permissions[0].HTTP."
	spectest.Expect(t, planned, spectest.Scan(t, w.agent), drift+"PathPrefix", drift+"PathRegex")
}

func TestIntentionsOwnOneSourceEach(t *testing.T) {
	w := workspaceOf(t, `resource "consul_intention" "to_db" {
		for_each         = { web = "allow", batch = "deny" }
		source_name      = each.key
		destination_name = "db"
		action           = each.value
		description      = "from ${each.key}"
		meta             = { team = "data" }
	}
	resource "consul_intention" "all" {
		source_name      = "*"
		destination_name = "*"
		action           = "deny"
	}
	`)
	planned := w.plan(t, "plan")
	spectest.Expect(t, planned, spectest.Scan(t, w.agent), "config-entry-missing service-intentions/db", "config-entry-missing service-intentions/*")
	w.run(t, "apply", "plan")
	other := &api.Intention{SourceName: "other", DestinationName: "db", Action: "allow"}
	_, _, err := w.agent.API.Connect().IntentionCreate(other, nil) //nolint:staticcheck // As the provider does.
	testenv.Must(t, err)
	snapshot := spectest.Scan(t, w.agent)
	spectest.Expect(t, planned, snapshot)
	spectest.Expect(t, w.state(t), snapshot)

	const flipped = `{"Kind": "service-intentions", "Name": "db", "Sources": [{"Name": "batch", "Action": "allow", "Description": "from batch"}]}`
	catalogtest.PutEntry(t, snapshot, flipped)
	const drift = "config-entry-drift service-intentions/db "
	specs := w.state(t)
	spectest.Expect(t, specs, snapshot, drift+"Sources[batch].Action", drift+"Sources[web]")

	specs.Merge(spectest.Parse(t, consulfile.Read, &spec.File{Path: "db.json", Text: []byte(flipped)}))
	spectest.Expect(t, specs, snapshot, drift+"Sources[batch].Action", drift+"Sources[web]", "duplicate-owner service-intentions/db owner")
}

package rules_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec/load"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

func TestNoFixWritesAFileThatConsulWouldNotTake(t *testing.T) {
	entry := webDefaults(`"Protocol": "http",`)
	for name, files := range map[string][]string{
		"a byte order mark": {"\ufeff" + entry},
		"a list":            {"[" + entry + "]"},
		"a server's config": {`{"config_entries": {"bootstrap": [` + entry + `]}}`},
		"another spelling":  {strings.Replace(entry, "service-defaults", "Service-Defaults", 1)},
		"a namespace":       {webDefaults(`"Namespace": "default",`)},
		"a newer key":       {webDefaults(`"Hovercraft": 1,`)},
		"two specs":         {entry, webDefaults(`"Protocol": "grpc",`)},
	} {
		t.Run(name, func(t *testing.T) {
			folder := t.TempDir()
			for at, text := range files {
				testenv.Must(t, os.WriteFile(filepath.Join(folder, fmt.Sprint(at, ".json")), []byte(text), 0o600))
			}
			result := audittest.Run(audittest.Input{Snapshot: catalogtest.MeshOf(t, nil), Specs: load.Load([]load.Path{{Path: folder}}, nil)})
			testenv.Same(t, audittest.FindingOf(t, result, "config-entry-missing").Fix, "")
		})
	}
}

func TestNoFixWritesARouteToNowhere(t *testing.T) {
	snapshot := catalogtest.MeshOf(t, slices.Concat(inMesh("web", "api"), inMesh("api"), inMesh("billing")), catalogtest.AllHTTP)
	for service, hasFix := range map[string]bool{"billing": true, "biling": false} {
		splits := `"Splits": [{"Weight": 90}, {"Weight": 10, "Service": "` + service + `"}]`
		specs := audittest.EntrySpecs(t, catalogtest.EntryDoc("service-splitter", "api", splits))
		specs.Entries[0].Writable = true
		f := audittest.FindingOf(t, audittest.Run(audittest.Input{Snapshot: snapshot, Specs: specs}), "config-entry-missing")
		testenv.Same(t, f.Fix != "", hasFix)
	}
}

func TestNoFixThatIsUnsafeOrHoldsACredential(t *testing.T) {
	for name, c := range map[string]struct {
		id    string
		agent bool
	}{
		"a credential":                  {id: "https://user:QZ1secret@db/health"},
		"text that cannot be shown":     {id: "web\u202e"},
		"an ID that other nodes have":   {id: "web-sidecar-proxy", agent: true},
		"an ID that no request can say": {id: simNomadTask("", "web", 1).ID + "//a", agent: true},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := newSimCluster()
			cluster.watch()
			if c.agent {
				cluster.agent("a1", catalog.Passing)
			}
			sidecar := simSidecar(simInstance("a1", "web", "web"))
			sidecar.ID = c.id
			cluster.put(sidecar)
			testenv.Same(t, audittest.FindingOf(t, cluster.audit(), "orphan-sidecar").Fix, "")
		})
	}
}

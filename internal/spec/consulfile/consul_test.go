package consulfile_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/spec"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/spectest"
	"consul-auditor/internal/testkit/testenv"
)

func TestEntriesWrittenToConsul(t *testing.T) {
	for _, folder := range []string{"entries", "mesh"} {
		t.Run(folder, func(t *testing.T) {
			t.Parallel()
			agent := consultest.Start(t, consultest.Options{})
			paths := files(t, folder+"/*")
			for _, path := range paths {
				if out, err := exec.Command(consultest.Binary(), "config", "write", "-http-addr", agent.Addr, path).CombinedOutput(); err != nil {
					t.Fatalf("%s: %v: %s", path, err, out)
				}
			}
			specs := load(t, paths...)
			if len(specs.Entries) != len(paths) {
				t.Fatalf("read %d entries from %d files", len(specs.Entries), len(paths))
			}
			spectest.Expect(t, specs, spectest.Scan(t, agent))

			if _, _, err := agent.API.ConfigEntries().Set(&api.MeshConfigEntry{Meta: map[string]string{"by": "hand"}}, nil); err != nil {
				t.Fatal(err)
			}
			want := map[string][]string{
				"entries": {"config-entry-drift mesh/mesh TransparentProxy.MeshDestinationsOnly"},
				"mesh":    {"config-entry-drift mesh/mesh HTTP.SanitizeXForwardedClientCert", "config-entry-drift mesh/mesh TLS.Incoming"},
			}
			spectest.Expect(t, specs, spectest.Scan(t, agent), append(want[folder], "config-entry-drift mesh/mesh Meta.by")...)
		})
	}
}

func listen(t *testing.T) (port string) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
}

func TestDefinitionsLoadedByAnAgent(t *testing.T) {
	t.Parallel()
	// The agent dials each sidecar's port, so the test must own them all.
	assigned, fixed := listen(t), listen(t)
	ownPorts := strings.NewReplacer(`"port": 21320`, `"port": `+fixed, `{"tags": [],`, `{"port": `+fixed+`, "tags": [],`)
	agent := consultest.Start(t, consultest.Options{HCL: fmt.Sprintf("ports { sidecar_min_port = %s, sidecar_max_port = %[1]s }", assigned)})
	var paths []string
	for _, path := range files(t, "agent/conf.d/*.hcl", "agent/conf.d/*.json", "agent/more.hcl") {
		paths = append(paths, filepath.Join(agent.Dir, filepath.Base(path)))
		if err := os.WriteFile(paths[len(paths)-1], []byte(ownPorts.Replace(spectest.Text(t, path))), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := agent.API.Agent().Reload(); err != nil {
		t.Fatal(err)
	}
	specs := load(t, paths...)
	testenv.Eventually(t, "the agent has registered them", func() bool {
		names, _, _ := agent.API.Catalog().Services(nil)
		return !slices.ContainsFunc(specs.Services, func(s *spec.Service) bool { return names[s.Name.String()] == nil })
	})
	spectest.Expect(t, specs, spectest.Scan(t, agent))
}

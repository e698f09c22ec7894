package inventory_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"consul-auditor/internal/inventory"
	"consul-auditor/internal/report"
	"consul-auditor/internal/spec/load"
	"consul-auditor/internal/testkit/testenv"
)

func TestWhatIsNotComparedIsListedWithItsAdvice(t *testing.T) {
	t.Chdir(t.TempDir())
	files := map[string]string{"mesh.hcl": "Kind = \"mesh\"\nQuantumTunnels = true", "web.hcl.tpl": `service { name = "${name}" }`}
	for n := range 60 {
		files[fmt.Sprintf("%d.md", n)] = ""
	}
	for name, text := range files {
		testenv.Must(t, os.WriteFile(name, []byte(text), 0o600))
	}
	var out strings.Builder
	testenv.Must(t, inventory.Write(&out, report.Table, load.Load([]load.Path{{Path: "."}}, nil), false))
	testenv.Contains(t, out.String(),
		`unchecked mesh.hcl:2: the unknown key "QuantumTunnels"; the nearest is`, "skipped web.hcl.tpl: a template of a Consul file; render it")
}

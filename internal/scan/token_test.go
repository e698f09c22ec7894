package scan_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"golang.org/x/text/encoding/unicode"

	"consul-auditor/internal/scan"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

func TestTokenFileFromPowerShell(t *testing.T) {
	t.Parallel()
	agent := consultest.Start(t, consultest.Options{ACL: true})
	agent.Register(t, "n1", &api.AgentService{Service: "web"})
	text, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(agent.Token(t, "reader", readAll).SecretID + "\r\n")
	testenv.Must(t, err)
	path := writeFile(t, filepath.Join(t.TempDir(), "token"), text)
	snapshot := read(t, scan.Config{Address: agent.Addr, TokenFile: path}, scan.Scope{})
	testenv.Same(t, len(snapshot.Services), 2) // With Consul itself.
}

func TestTokenInPlaceOfItsFileIsNotRepeated(t *testing.T) {
	const token = "6f1e2d3c-aaaa-bbbb-cccc-0123456789ab"
	_, err := scan.New(scan.Config{TokenFile: token})
	if err == nil || strings.Contains(err.Error(), token) {
		t.Fatalf("got %v", err)
	}
}

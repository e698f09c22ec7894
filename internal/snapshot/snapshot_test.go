package snapshot_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/report"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/snapshot"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

var masker = secret.New([]byte("key"), nil, nil)

func live(instances ...*catalog.Instance) *snapshot.Catalog {
	return snapshot.Live(catalogtest.New(instances...), masker)
}

func saved(t testenv.Fataler, c *snapshot.Catalog) []byte {
	t.Helper()
	var text bytes.Buffer
	testenv.Must(t, report.WriteCatalog(&text, report.JSON, c, report.Options{}))
	return text.Bytes()
}

func randomCatalog(t *rapid.T) *snapshot.Catalog {
	text := rapid.SampledFrom([]string{"", "a", "b", "v2", "</script>\x1b\u202e", "password=hunter22"})
	name := rapid.SampledFrom([]string{"web", "Web", "db"})
	status := rapid.SampledFrom([]catalog.Health{catalog.Passing, catalog.Warning, catalog.Critical})
	var instances []*catalog.Instance
	for n := range rapid.IntRange(0, 4).Draw(t, "instances") {
		i := &catalog.Instance{
			Service: name.Draw(t, "service"), Node: name.Draw(t, "node"), ID: fmt.Sprint(n), Address: text.Draw(t, "address"),
			Port: rapid.IntRange(0, 1).Draw(t, "port"), Tags: rapid.SliceOfN(text, 0, 2).Draw(t, "tags"),
			Meta: rapid.MapOfN(text, text, 0, 2).Draw(t, "meta"), Indexes: catalog.Indexes{Create: 1, Modify: 2},
			Checks: []catalog.Check{{ID: "c", Name: text.Draw(t, "check"), Status: status.Draw(t, "status"), Defined: true, Create: 1}},
		}
		if rapid.Bool().Draw(t, "proxy") {
			i.Kind = catalog.KindSidecar
			i.Proxy = &catalog.Proxy{
				DestinationService: "db", Mode: "direct", Protocol: "http", NomadJob: "j",
				Upstreams: []catalog.Upstream{{Name: name.Draw(t, "upstream"), LocalPort: 1, Datacenter: "west", Protocol: "grpc"}},
			}
		}
		instances = append(instances, i)
	}
	raw := catalogtest.New(instances...)
	key := catalog.EntryKey{Scope: catalogtest.Scope, Kind: "service-defaults", Name: "web"}
	raw.Entries[key] = &catalog.Entry{
		EntryKey: key, WrittenName: "Web", Writer: catalog.WriterNomad,
		Body: fmt.Appendf(nil, `{"Meta":{"token":%q}}`, name.Draw(t, "token")),
	}
	return snapshot.Live(raw, secret.New([]byte("key"), nil, []secret.Field{{Owner: "db", Path: "port"}}))
}

func TestASnapshotReadsBackAsItWas(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		c := randomCatalog(t)
		text := saved(t, c)
		testenv.Same(t, bytes.Contains(text, []byte("hunter")) && !bytes.Contains(text, []byte(`hunter22":`)), false)
		testenv.Same(t, bytes.ContainsAny(text, "\x1b\u202e"), false)
		read, err := snapshot.Read(bytes.NewReader(text))
		testenv.Must(t, err)
		testenv.Same(t, read, c)
	})
}

func TestADamagedSnapshotIsRefusedOrWhole(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		text := bytes.TrimSpace(saved(t, randomCatalog(t)))
		at := rapid.IntRange(0, len(text)-1).Draw(t, "place")
		_, err := snapshot.Read(bytes.NewReader(text[:at]))
		testenv.Same(t, err != nil, true)
		text[at] = rapid.Byte().Draw(t, "byte")
		if read, err := snapshot.Read(bytes.NewReader(text)); err == nil {
			testenv.Same(t, snapshot.Diff(read, read).Groups, nil)
			testenv.Must(t, report.WriteCatalog(&bytes.Buffer{}, report.Table, read, report.Options{}))
		}
	})
}

func TestFilesAsUsersSaveThem(t *testing.T) {
	c := live(&catalog.Instance{Service: "web"}, &catalog.Instance{Service: "web", ID: "two"})
	clean := string(saved(t, c))
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	testenv.Must(t, err)
	path := filepath.Join(t.TempDir(), "catalog.JSON")
	for text, want := range map[string]string{
		"\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"): "",
		utf16: "",
		"\n":  "it is empty",
		"[]":  "it is not a snapshot",
		`{"schema": 1, "time": "2027-01-02T10:00:00Z", "findings": []}`: "it is not a snapshot",
		`{"schema": 2, "instances": 1}`:                                 "its schema is 2",
		"{\n\"instances\": 1}":                                          "line 2: it is damaged, or is not a snapshot: /instances",
		clean + clean:                                                   "it is damaged",
		strings.Replace(clean, `"two"`, `"web"`, 1):                     "/instances/1: it is there twice",
		strings.Replace(clean, `"port": 0`, `"port": []`, 1):            "/instances/0: its port",
		strings.Replace(clean, `"passing"`, `"fine"`, 1):                "/nodes/0: its health",
	} {
		testenv.Must(t, os.WriteFile(path, []byte(text), 0o600))
		read, err := snapshot.ReadFile(path)
		if want == "" {
			testenv.Must(t, err)
			testenv.Same(t, read, c)
		} else {
			testenv.Contains(t, fmt.Sprint(err), path, want)
		}
	}
	testenv.Must(t, os.Truncate(path, 513<<20))
	_, err = snapshot.ReadFile(path)
	testenv.Contains(t, fmt.Sprint(err), "limit of 512 MiB")
}

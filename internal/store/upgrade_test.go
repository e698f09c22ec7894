package store

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

// leaky is a catalog with credentials that the first release did not know, or knew only in part.
func leaky(t *testing.T, modify uint64, version string) *catalog.Snapshot {
	i := instance("web", "https://user:SECRET-id@db/health", modify, "db_password=p&SECRET-"+version, "dsn=marked", version)
	i.Meta = map[string]string{"master_key": "SECRET-meta", "licence": "marked"}
	i.Port = 31337
	i.Checks = []catalog.Check{{Status: catalog.Critical}}
	snap := catalogAfter(time.Duration(modify)*time.Minute, i, instance("web", "https://user:A@db", 1), instance("web", "https://user:z@db", 1))
	snap.Nodes[i.NodeKey()].Meta = map[string]string{"api_keys": "SECRET-node"}
	catalogtest.PutEntry(t, snap, fmt.Sprintf(`{"Kind":"service-defaults","Name":"web","ModifyIndex":%d,"ExternalSNI":%q,
		"Meta":{"master_key":"SECRET-entry","note":"password=a SECRET-part","plan":"marked"}}`, modify, version))
	return snap
}

func leakyFile(t *testing.T) string {
	script, err := os.ReadFile("testdata/schema-1-credentials.sql")
	testenv.Must(t, err)
	path := tempPath(t)
	// Without secure_delete, what is dropped stays in the file's free pages.
	execSQL(t, path, string(script)+
		`CREATE TABLE old AS SELECT body FROM changes; DROP TABLE old`)
	return path
}

func TestUpgradeMasksWhatWasStoredInTheClear(t *testing.T) {
	s := open(t, leakyFile(t), Options{})
	holdsNoSecret(t, s, "https://user:")

	memory := recall(t, s, start)
	masked := masker(s).ID("https://user:SECRET-id@db/health")
	testenv.Same(t, memory.State.Open[problem("web").ID].Instances[0].ID, masked)
	testenv.Same(t, memory.Past.Changes[1].ID, masked)
	testenv.Same(t, len(memory.Past.Critical), 1)
	testenv.Same(t, memory.Past.Critical[memory.Past.Changes[1].InstanceKey()].CreateIndex, 1)

	testenv.Same(t, scan(t, s, leaky(t, 2, "two"), masker(s)), nil)
	rewritten := scan(t, s, leaky(t, 3, "two"), masker(s))
	testenv.Same(t, brief(rewritten), []string{"changed " + masked, "changed"})
	testenv.Same(t, fieldNames(rewritten), nil)
	testenv.Same(t, fieldNames(scan(t, s, leaky(t, 4, "four"), masker(s))), []string{"tags", "ExternalSNI"})
	holdsNoSecret(t, s, "four")
}

func TestUpgradeLearnsWhichFieldsSpecsHadMarked(t *testing.T) {
	fields, err := open(t, leakyFile(t), Options{}).SensitiveFields(ctx)
	testenv.Must(t, err)
	testenv.Same(t, fields, []secret.Field{
		{Owner: "web", Path: "Meta.plan"}, {Owner: "web", Path: "meta.licence"},
		{Owner: "web", Path: "port"}, {Owner: "web", Path: "tags", Prefix: "dsn="},
	})
}

func TestReaderOfAnOlderFileGetsItMasked(t *testing.T) {
	reader, err := OpenReader(ctx, leakyFile(t), cron)
	testenv.Must(t, err)
	defer reader.Close()
	text := fmt.Sprint(changesIn(t, reader, Query{}), *recall(t, reader, start).State.Open[problem("web").ID])
	testenv.Contains(t, text, "db_password=<masked:")
	testenv.Same(t, strings.Contains(text, "SECRET"), false)
}

func TestMaskedPortIsNoNumber(t *testing.T) {
	s := open(t, leakyFile(t), Options{})
	for _, modify := range []uint64{2, 3} {
		scan(t, s, leaky(t, modify, "two"), masker(s))
		var body string
		testenv.Must(t, s.read(ctx, func(t *tx) { t.get(`SELECT body FROM objects WHERE kind = 'service'`, nil, &body) }))
		testenv.Contains(t, body, `"mp":`)
		testenv.Same(t, strings.Contains(body, `"p":-`), false)
	}
}

func TestUpgradeKeepsWhichKubernetesObjectsDeclareAFinding(t *testing.T) {
	path := tempPath(t)
	dump, err := os.ReadFile("../../cmd/auditor/testdata/second-release.sql")
	testenv.Must(t, err)
	execSQL(t, path, string(dump)+`UPDATE findings SET
		body = json_set(body, '$.source.file', 'Kubernetes ServiceDefaults shop/cart'),
		tracking = json_set(tracking, '$.spec_files', json_array('cart.yaml', 'Kubernetes Registration cart'))
		WHERE service = 'cart'`)
	memory := recall(t, open(t, path, Options{AuditKeys: []string{"name:production"}}), start)
	testenv.Same(t, memory.State.Open["9b6a1452ba89"].Objects, []finding.Object{{Kind: "Registration"}, {Kind: "ServiceDefaults", Namespace: "shop"}})
}

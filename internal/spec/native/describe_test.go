package native_test

import (
	"strings"
	"testing"
	"unicode"

	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/native"
	"consul-auditor/internal/testkit/secrettest"
	"consul-auditor/internal/testkit/testenv"
)

// describe gives what init prints for a service with one instance for each tag, and that read back.
func describe(t testenv.Fataler, tags ...string) (string, native.Service) {
	key := catalog.ServiceKey{Name: "web"}
	snapshot := &catalog.Snapshot{Services: map[catalog.ServiceKey][]*catalog.Instance{}}
	for _, tag := range tags {
		instance := &catalog.Instance{Service: "web", Tags: []string{tag}, Meta: map[string]string{"note": tag}}
		snapshot.Services[key] = append(snapshot.Services[key], instance)
	}
	var text strings.Builder
	testenv.Must(t, native.Describe(&text, snapshot, secret.NewKeeper().Masker()))
	var file native.File
	testenv.Must(t, yaml.Unmarshal([]byte(text.String()), &file))
	return text.String(), file.Services[0]
}

func TestInitEscapesInvisibleCharacters(t *testing.T) {
	piece := rapid.SampledFrom([]string{
		"\u202e", "\u2066", "\u200b", "\u2028", "\U000e0041", "\x1b", "\u009b", "\n", `\`, `"`, "'", " ", "é",
	})
	testenv.Property(t, func(t *rapid.T) {
		tag := strings.Join(rapid.SliceOfN(piece, 1, 5).Draw(t, "pieces"), "a")
		text, service := describe(t, tag)
		if strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Fatalf("it prints %q", text)
		}
		testenv.Same(t, *service.Tags, []string{tag})
	})
}

func TestInitLeavesCredentialsOpen(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		credentials := rapid.SliceOfN(secrettest.Credential(), 1, 2).Draw(t, "credentials")
		for _, form := range secrettest.Forms {
			tags := []string{form.With(credentials[0]), form.With(credentials[0] + "=" + credentials[len(credentials)-1])}
			text, service := describe(t, tags[:len(credentials)]...)
			secrettest.NoneIn(t, "init", text)
			if pattern := (*service.Tags)[0]; !spec.Template(pattern).Match(tags[0]) {
				t.Fatalf("%q does not match %q", pattern, tags[0])
			}
		}
	})
}

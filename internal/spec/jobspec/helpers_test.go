package jobspec

import (
	"os"
	"path/filepath"
	"testing"

	"consul-auditor/internal/spec"
)

func fileAt(t testing.TB, path string, options spec.Options) *spec.File {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return &spec.File{Path: path, Root: filepath.Dir(path), Text: text, Named: true, Options: options}
}

func jobFile(text string) *spec.File {
	return &spec.File{Path: "job.hcl", Text: []byte(text), Named: true}
}

// inGroup wraps the body of a group in a job, after the given top-level blocks.
func inGroup(top, body string) string {
	return top + "\njob \"j\" {\ngroup \"g\" {\n" + body + "\n}\n}\n"
}

func inService(top, body string) string {
	return inGroup(top, "service {\nname = \"s\"\n"+body+"\n}")
}

func mustRead(t testing.TB, file *spec.File) *spec.Set {
	t.Helper()
	set, err := Read(file)
	if err != nil {
		t.Fatal(err)
	}
	set.Files = []string{file.Path}
	return set
}

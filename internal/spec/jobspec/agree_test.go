package jobspec

import (
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"consul-auditor/internal/spec"
	"consul-auditor/internal/testkit/spectest"
	"consul-auditor/internal/testkit/testenv"
)

func TestExpressionsAgreeWithNomad(t *testing.T) {
	binary := testenv.SlowTool(t, "nomad")
	var services string
	for expr := range knownTags {
		services += "service {\ntags = " + expr + "\n}\n"
	}
	var top string
	for line := range strings.Lines(declarations) {
		// Nomad evaluates everything, so it takes no faults and no unset variables.
		if !slices.ContainsFunc([]string{"unset", "list", "broken", "loop"}, func(word string) bool { return strings.Contains(line, word) }) {
			top += line
		}
	}
	path := write(t, t.TempDir()+"/job.hcl", inGroup(top, services))
	output, err := exec.Command(binary, "job", "run", "-output", path).CombinedOutput()
	if err != nil || !json.Valid(output) {
		t.Fatalf("%v: %s", err, output)
	}
	ours, theirs := mustRead(t, fileAt(t, path, spec.Options{})).Services, mustRead(t, jobFile(string(output))).Services
	if len(theirs) != len(knownTags) {
		t.Fatalf("Nomad made %d services", len(theirs))
	}
	for i := range theirs {
		if got, want := spectest.ShowTags(ours[i].Tags), spectest.ShowTags(theirs[i].Tags); got != want {
			t.Errorf("got %s, but Nomad gives %s", got, want)
		}
	}
}

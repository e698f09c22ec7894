package terraform_test

import (
	"os"
	"testing"

	"consul-auditor/internal/testkit/testenv"
)

func TestATargetedPlanIsPartial(t *testing.T) {
	w := newWorkspace(t, func(dir string) error { return os.CopyFS(dir, os.DirFS("testdata/live")) })
	partial := func(flags ...string) []string {
		w.run(t, append([]string{"plan", "-out", "plan"}, flags...)...)
		return parse(t, "plan.json", w.run(t, "show", "-json", "plan")).Partial
	}
	testenv.Same(t, partial(), nil)
	testenv.Same(t, partial("-target", "module.caches"), []string{"plan.json"})
	w.run(t, "apply", "-auto-approve")
	testenv.Same(t, partial(), nil)
	testenv.Same(t, partial("-target", "module.caches"), []string{"plan.json"})
	testenv.Same(t, partial("-exclude", "module.caches"), []string{"plan.json"})
}

package filekind_test

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"consul-auditor/internal/spec/filekind"
	"consul-auditor/internal/testkit/testenv"
)

func TestNames(t *testing.T) {
	for kind, names := range map[filekind.Kind]string{
		filekind.Copy: "services.yaml.example old.yaml.disabled a.HCL.BAK a.hcl.bak2 a.hcl-old a.json_orig a.yaml.2027-01-02 a.yaml~ #a.yaml# " +
			"terraform.tfstate.1700000000.backup services.example.yaml web.sample.nomad.hcl a.hcl.dpkg-new .a.yaml.swp",
		filekind.YAML:      "a.YML old.yaml backup.yaml example.yaml api.example.com.yaml",
		filekind.JSON:      "terraform.tfstate plan.json",
		filekind.HCL:       "db-backup.hcl web.1.hcl",
		filekind.Job:       "db-backup.nomad web.nomad.hcl",
		filekind.Terraform: "main.tf MAIN.TOFU main.tf.json",
		filekind.Template:  "web.nomad.tpl web.tpl.hcl a.yaml.j2",
		filekind.Other:     "README.md run.sh notes.tpl.md",
		filekind.Unknown:   "db-backup web.job web.conf hcl web-1.2",
	} {
		for name := range strings.FieldsSeq(names) {
			if got := filekind.Of("old.d/" + name); got != kind {
				t.Errorf("%s is of kind %d, want %d", name, got, kind)
			}
		}
	}
}

func TestADeepMarkIsFoundAtAnyOffset(t *testing.T) {
	const mark = `"terraform_version"`
	testenv.Property(t, func(t *rapid.T) {
		offset := rapid.IntRange(0, 2).Draw(t, "windows")*filekind.HeadSize + rapid.IntRange(-30, 30).Draw(t, "shift")
		length := rapid.IntRange(len(mark)-1, len(mark)).Draw(t, "length")
		found, err := filekind.HoldsDeepMark(strings.NewReader(strings.Repeat(" ", max(offset, 0)) + mark[:length]))
		testenv.Must(t, err)
		testenv.Same(t, found, length == len(mark))
	})
}

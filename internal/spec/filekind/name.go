// Package filekind is the one place that says what a file's name and its template marks mean.
// Which kind of spec a file is, its content says.
package filekind

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Kind is what a file's name says that it is.
type Kind int

// The kinds.
const (
	// Unknown leaves it to the content.
	Unknown Kind = iota
	YAML
	JSON
	HCL
	// Job is HCL that is named as a Nomad job.
	Job
	// Terraform is configuration, and not state or a plan.
	Terraform
	Template
	// Copy is a backup, a sample or a disabled file. It says what is no longer, or never was, registered.
	Copy
	// Other is prose, a log, a program or media. These often quote a spec without being one.
	Other
)

var extensions = map[Kind][]string{
	YAML:      {"yaml", "yml"},
	JSON:      {"json", "tfstate"},
	HCL:       {"hcl"},
	Job:       {"nomad"},
	Terraform: {"tf", "tofu"},
	Template:  {"tpl", "tmpl", "tftpl", "gotmpl", "ctmpl", "template", "j2", "jinja", "jinja2", "erb", "epp", "in"},
	Other: {
		"md", "mdx", "markdown", "rst", "adoc", "html", "css", "log", "jsonl", "ndjson", "diff", "patch",
		"sh", "bash", "ps1", "py", "go", "js", "ts", "rb", "java", "nix",
		"png", "jpg", "jpeg", "gif", "svg", "ico", "pdf", "zip", "gz", "tgz", "xz", "jar", "db",
	},
}

// copyName matches web.hcl.bak, web.hcl.old-2, web.hcl.2027-01-02, web.example.hcl, web.hcl~ and #web.hcl#.
var copyName = regexp.MustCompile(`(?:\.|` + specExtension + `[_-])(?:` + copyWords + `)[\d._-]*$` +
	`|` + specExtension + `[._-]\d[\d._-]*$` +
	`|\.(?:example|sample)(?:\.nomad)?` + specExtension + `$` +
	`|~$|^#.*#$`)

const (
	specExtension = `\.(?:ya?ml|json|hcl|nomad|tfstate)`
	copyWords     = `bak|backup|old|orig|rej|save|tmp|sw[op]|off|disabled?|example|sample|dist|rpmnew|rpmsave|dpkg-[a-z]+|ucf-[a-z]+`
)

// Of tells what a path's last name says.
func Of(path string) Kind {
	name := strings.ToLower(filepath.Base(path))
	if copyName.MatchString(name) {
		return Copy
	}
	kinds := []Kind{Unknown}
	for _, extension := range strings.Split(name, ".")[1:] {
		kinds = append(kinds, kindOfExtension(extension))
	}
	last := kinds[len(kinds)-1]
	switch {
	case last == Other:
		return Other
	case slices.Contains(kinds, Template):
		return Template
	case last == HCL && kinds[len(kinds)-2] == Job:
		return Job
	case last == JSON && kinds[len(kinds)-2] == Terraform:
		return Terraform
	}
	return last
}

func kindOfExtension(extension string) Kind {
	for kind, list := range extensions {
		if slices.Contains(list, extension) {
			return kind
		}
	}
	return Unknown
}

// Is reports whether a path is of one of the kinds.
func Is(path string, kinds ...Kind) bool { return slices.Contains(kinds, Of(path)) }

// IsEntered reports whether a folder of this name is searched for specs.
func IsEntered(name string) bool {
	return !strings.HasPrefix(name, ".") && !strings.EqualFold(name, "node_modules")
}

// IsKustomization reports whether Kustomize reads a file of this name.
func IsKustomization(path string) bool {
	return slices.Contains([]string{"kustomization.yaml", "kustomization.yml", "Kustomization"}, filepath.Base(path))
}

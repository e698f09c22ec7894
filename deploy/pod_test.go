package deploy_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
)

// pod is the part of a pod, or of its template, that says how its process runs.
type pod struct {
	Spec struct {
		NodeName        string
		SecurityContext struct{ RunAsUser, FsGroup int }
		Containers      []container
		Volumes         []volume
	}
}

type container struct {
	Command, Args []string
	Stdin         bool
	Env           []struct{ Name, Value string }
	EnvFrom       []struct{ ConfigMapRef struct{ Name string } }
	VolumeMounts  []struct {
		Name, MountPath string
		ReadOnly        bool
	}
	SecurityContext                             struct{ ReadOnlyRootFilesystem bool }
	StartupProbe, LivenessProbe, ReadinessProbe probe
}

type probe struct{ HTTPGet struct{ Path string } }

type volume struct {
	Name                  string
	ConfigMap, Secret     *fileSource
	PersistentVolumeClaim *struct{ ClaimName string }
}

type fileSource struct {
	Name, SecretName string
	DefaultMode      os.FileMode
}

// node stands in for the kubelet. Its jail outlasts pods, as their volume does.
type node struct {
	jail
	cluster cluster
}

func newNode(t *testing.T, c cluster, p pod) node {
	t.Helper()
	return node{newJail(t, "/auditor", p.Spec.SecurityContext.RunAsUser, p.Spec.SecurityContext.FsGroup), c}
}

// prepare mounts the pod's volumes, and gives its command, with more arguments, in its environment.
func (n node) prepare(t *testing.T, p pod, more ...string) *exec.Cmd {
	t.Helper()
	c := p.Spec.Containers[0]
	for _, mount := range c.VolumeMounts {
		v := p.Spec.Volumes[slices.IndexFunc(p.Spec.Volumes, func(v volume) bool { return v.Name == mount.Name })]
		switch {
		case v.ConfigMap != nil:
			project(t, n, mount.MountPath, dataOf[string](t, n.cluster, "configmap/"+v.ConfigMap.Name), v.ConfigMap.DefaultMode)
		case v.Secret != nil:
			project(t, n, mount.MountPath, dataOf[[]byte](t, n.cluster, "secret/"+v.Secret.SecretName), v.Secret.DefaultMode)
		case !mount.ReadOnly:
			n.writable(t, mount.MountPath)
		}
	}
	var env []string
	for _, from := range c.EnvFrom {
		for name, value := range dataOf[string](t, n.cluster, "configmap/"+from.ConfigMapRef.Name) {
			env = append(env, name+"="+value)
		}
	}
	for _, variable := range c.Env {
		env = append(env, variable.Name+"="+variable.Value)
	}
	return n.command(withFlags(slices.Concat(c.Command, c.Args), more), env)
}

func dataOf[Value string | []byte](t *testing.T, c cluster, object string) map[string]Value {
	t.Helper()
	var got struct{ Data map[string]Value }
	decode(t, run(t, c.kubectl("get", object, "-o", "json")), &got)
	return got.Data
}

// project lays files out as the kubelet does: links, through ..data, into a folder whose name differs in each pod.
func project[Value string | []byte](t *testing.T, n node, dir string, files map[string]Value, mode os.FileMode) {
	t.Helper()
	check(t, os.RemoveAll(n.path(dir)))
	check(t, os.MkdirAll(n.path(dir), 0o755))
	hidden, err := os.MkdirTemp(n.path(dir), "..2027_01_02_03_04_05.")
	check(t, err)
	check(t, os.Chmod(hidden, 0o755))
	check(t, os.Symlink(filepath.Base(hidden), n.path(dir+"/..data")))
	for name, content := range files {
		n.write(t, dir+"/..data/"+name, string(content), mode)
		check(t, os.Symlink("..data/"+name, n.path(dir+"/"+name)))
	}
}

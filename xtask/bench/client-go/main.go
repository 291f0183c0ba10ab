// The client-go contender: shared informers over protobuf, trimmed as kubecache trims.
//
// Usage: client-go streaming|whole|paged SCENARIO KUBECONFIG COUNT GROUP/VERSION/RESOURCE...
// It speaks the protocol described in ../src/lib.rs.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"math/rand"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

type figures map[string]float64

func ok[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func usage() (cpuSeconds, peakMiB float64) {
	var own syscall.Rusage
	ok(0, syscall.Getrusage(syscall.RUSAGE_SELF, &own))
	// Maxrss would include what the parent held before exec.
	_, rest, _ := strings.Cut(string(ok(os.ReadFile("/proc/self/status"))), "VmHWM:")
	return float64(own.Utime.Nano()+own.Stime.Nano()) / 1e9, ok(strconv.ParseFloat(strings.Fields(rest)[0], 64)) / 1024
}

func trim(value any) (any, error) {
	if object, isObject := value.(meta.Object); isObject {
		object.SetManagedFields(nil)
		delete(object.GetAnnotations(), core.LastAppliedConfigAnnotation)
	}
	return value, nil
}

func secondsEach(times int, work func(int)) float64 {
	began := time.Now()
	for round := 0; round < times; round++ {
		work(round)
	}
	return time.Since(began).Seconds() / float64(times)
}

func read(pods listers.PodLister, out figures) {
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	out["heap_bytes"] = float64(memory.HeapAlloc)

	var keys [][2]string
	for _, pod := range ok(pods.List(labels.Everything())) {
		keys = append(keys, [2]string{strings.Clone(pod.Namespace), strings.Clone(pod.Name)})
	}
	rand.Shuffle(len(keys), func(a, b int) { keys[a], keys[b] = keys[b], keys[a] })
	out["get_ns"] = 1e9 * secondsEach(400000, func(round int) {
		key := keys[round%len(keys)]
		ok(pods.Pods(key[0]).Get(key[1]))
	})
	selector := ok(labels.Parse("tier=backend,env=prod"))
	out["select_ms"] = 1e3 * secondsEach(20, func(int) { out["selected"] = float64(len(ok(pods.List(selector)))) })
}

func follow(informer cache.SharedIndexInformer, pods listers.PodLister, scans bool, count int, out figures) {
	updates := make(chan time.Time, count)
	handler := ok(informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) {
		updates <- time.Now()
	}}))
	cache.WaitForCacheSync(nil, handler.HasSynced)
	runtime.GC()
	if scans {
		go func() {
			for found := 0; ; {
				for _, pod := range ok(pods.List(labels.Everything())) {
					found += len(pod.Labels["tier"])
				}
			}
		}()
	}
	before, _ := usage()
	fmt.Println("ready")
	for round := 0; round < count; round++ {
		heardAt := <-updates
		if scans {
			fmt.Println(heardAt.UnixMicro())
		}
	}
	after, _ := usage()
	out["event_cpu_us"] = 1e6 * (after - before) / float64(count)
}

func main() {
	began, way, scenario := time.Now(), os.Args[1], os.Args[2]
	ok(0, os.Setenv("KUBE_FEATURE_WatchListClient", fmt.Sprint(way == "streaming")))
	// A reflector asks for pages at version 0, where the server ignores the limit.
	tweak := informers.WithTweakListOptions(func(options *meta.ListOptions) {
		if way == "paged" && options.Limit > 0 && options.ResourceVersion == "0" {
			options.ResourceVersion = ""
		}
	})
	config := ok(clientcmd.BuildConfigFromFlags("", os.Args[3]))
	config.ContentType, config.QPS, config.DisableCompression = "application/vnd.kubernetes.protobuf", -1, true
	factory := informers.NewSharedInformerFactoryWithOptions(ok(kubernetes.NewForConfig(config)), 0, informers.WithTransform(trim), tweak)
	var all []cache.SharedIndexInformer
	for _, name := range os.Args[5:] {
		parts := strings.Split(name, "/")
		all = append(all, ok(factory.ForResource(schema.GroupVersionResource{Group: parts[0], Version: parts[1], Resource: parts[2]})).Informer())
	}
	factory.Start(make(chan struct{}))
	for _, informer := range all {
		// WaitForCacheSync looks only every 100 ms.
		for !informer.HasSynced() {
			time.Sleep(5 * time.Millisecond)
		}
	}
	out := figures{"synced_s": time.Since(began).Seconds()}
	out["cpu_s"], out["peak_rss_mib"] = usage()
	for _, informer := range all {
		out["objects"] += float64(len(informer.GetStore().ListKeys()))
	}
	pods := factory.Core().V1().Pods()
	switch scenario {
	case "reads":
		read(pods.Lister(), out)
	case "events", "delay":
		follow(pods.Informer(), pods.Lister(), scenario == "delay", ok(strconv.Atoi(os.Args[4])), out)
	}
	ok(0, json.NewEncoder(os.Stdout).Encode(out))
}

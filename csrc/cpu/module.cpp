// torch_tigre.backends._cpu: the CPU drivers behind functions that take pointers. Their caller,
// backends/cpu.py, has checked the arguments and zeroed the output.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <cstring>
#include <string_view>

#include "drivers.h"

namespace {

using namespace tt;

template <class Rays, class Voxels>
void by_model(std::string_view model, Rays rays, Voxels voxels) {
  if (model == "Siddon") rays(Siddon{});
  if (model == "interpolated") rays(Interpolated{});
  if (model == "Joseph") rays(Joseph{});
  if (model == "FDK") voxels();
}

template <class Data>
void run_model(const Job& job, const char* model, bool to_volume) {
  const Drivers<Data> drivers{job};
  auto rays = [&](auto ray_model) {
    using Model = decltype(ray_model);
    to_volume ? drivers.template scatter_rays<Model>() : drivers.template gather_rays<Model>();
  };
  by_model(model, rays, [&] { to_volume ? drivers.gather_voxels() : drivers.scatter_voxels(); });
}

template <class T>
void run_lanes(const Job& job, const char* model, bool to_volume, int lanes) {
  if (lanes == 1) run_model<Items<T, 1>>(job, model, to_volume);
  if (lanes == 4) run_model<Items<T, 4>>(job, model, to_volume);
  if (lanes == 16) run_model<Items<T, 16>>(job, model, to_volume);
}

template <class T>
void run_gradient(const Job& job, const char* model, const void* projections, Long shares) {
  const PoseGradient<T> drivers{static_cast<const T*>(job.input),
                                static_cast<const T*>(projections),
                                static_cast<Pose<double>*>(job.output),
                                job.poses,
                                job.grid,
                                job.groups,
                                shares,
                                job.threads};
  by_model(
      model, [&](auto ray_model) { drivers.template rays<decltype(ray_model)>(); },
      [&] { drivers.voxels(); });
}

// A converter for PyArg_ParseTuple, from (input, output, poses, grid, groups, threads).
int read_job(PyObject* tuple, void* target) {
  Job& job = *static_cast<Job*>(target);
  unsigned long long input, output, poses;
  const char* grid;
  Py_ssize_t size;
  if (!PyArg_ParseTuple(tuple, "KKKy#Li", &input, &output, &poses, &grid, &size, &job.groups,
                        &job.threads))
    return 0;
  if (size != sizeof(Grid)) {
    PyErr_SetString(PyExc_RuntimeError, "the CPU extension is out of date: reinstall torch_tigre");
    return 0;
  }
  std::memcpy(&job.grid, grid, sizeof(Grid));
  job.input = reinterpret_cast<const void*>(input);
  job.output = reinterpret_cast<void*>(output);
  job.poses = reinterpret_cast<const Pose<double>*>(poses);
  return 1;
}

PyObject* run(PyObject*, PyObject* args) {
  const char* model;
  int is_double, to_volume, lanes;
  Job job;
  if (!PyArg_ParseTuple(args, "spO&pi", &model, &is_double, read_job, &job, &to_volume, &lanes))
    return nullptr;
  PyThreadState* state = PyEval_SaveThread();
  (is_double ? run_lanes<double> : run_lanes<float>)(job, model, to_volume, lanes);
  PyEval_RestoreThread(state);
  Py_RETURN_NONE;
}

PyObject* pose_gradient(PyObject*, PyObject* args) {
  const char* model;
  int is_double;
  unsigned long long projections;
  Long shares;
  Job job;
  if (!PyArg_ParseTuple(args, "spO&KL", &model, &is_double, read_job, &job, &projections, &shares))
    return nullptr;
  PyThreadState* state = PyEval_SaveThread();
  (is_double ? run_gradient<double>
             : run_gradient<float>)(job, model, reinterpret_cast<const void*>(projections), shares);
  PyEval_RestoreThread(state);
  Py_RETURN_NONE;
}

PyMethodDef methods[] = {{"run", run, METH_VARARGS, "Apply one operator."},
                         {"pose_gradient", pose_gradient, METH_VARARGS, "Differentiate one."},
                         {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_cpu", nullptr, 0, methods};

}  // namespace

PyMODINIT_FUNC PyInit__cpu() { return PyModule_Create(&definition); }

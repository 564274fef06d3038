// torch_tigre.backends._cpu: the CPU drivers behind one function that takes pointers.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <cstring>
#include <string_view>

#include "../interpolated.h"
#include "../siddon.h"
#include "drivers.h"

namespace {

using namespace tt;

template <class Data>
void run_model(const Job& job, std::string_view model, bool to_volume) {
  const Drivers<Data> drivers{job};
  auto rays = [&](auto ray_model) {
    using Model = decltype(ray_model);
    to_volume ? drivers.template scatter_rays<Model>() : drivers.template gather_rays<Model>();
  };
  if (model == "Siddon") rays(Siddon{});
  if (model == "interpolated") rays(Interpolated{});
  if (model == "FDK") to_volume ? drivers.gather_voxels() : drivers.scatter_voxels();
}

template <class T>
void run_lanes(const Job& job, const char* model, bool to_volume, int lanes) {
  if (lanes == 1) run_model<Items<T, 1>>(job, model, to_volume);
  if (lanes == 4) run_model<Items<T, 4>>(job, model, to_volume);
  if (lanes == 16) run_model<Items<T, 16>>(job, model, to_volume);
}

// The caller, backends/cpu.py, has checked the arguments and zeroed the output.
PyObject* run(PyObject*, PyObject* args) {
  const char *model, *grid;
  int to_volume, is_double, lanes;
  unsigned long long input, output, poses;
  Py_ssize_t grid_size;
  Job job;
  if (!PyArg_ParseTuple(args, "sppiKKKy#Li", &model, &to_volume, &is_double, &lanes, &input,
                        &output, &poses, &grid, &grid_size, &job.groups, &job.threads)) {
    return nullptr;
  }
  if (grid_size != sizeof(Grid)) {
    PyErr_SetString(PyExc_RuntimeError, "the CPU extension is out of date: reinstall torch_tigre");
    return nullptr;
  }
  std::memcpy(&job.grid, grid, sizeof(Grid));
  job.input = reinterpret_cast<const void*>(input);
  job.output = reinterpret_cast<void*>(output);
  job.poses = reinterpret_cast<const Pose<double>*>(poses);
  PyThreadState* state = PyEval_SaveThread();
  (is_double ? run_lanes<double> : run_lanes<float>)(job, model, to_volume, lanes);
  PyEval_RestoreThread(state);
  Py_RETURN_NONE;
}

PyMethodDef methods[] = {{"run", run, METH_VARARGS, "Apply one operator."}, {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_cpu", nullptr, 0, methods};

}  // namespace

PyMODINIT_FUNC PyInit__cpu() { return PyModule_Create(&definition); }

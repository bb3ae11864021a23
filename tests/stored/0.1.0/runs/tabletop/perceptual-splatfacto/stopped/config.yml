!!python/object:perceptual_laga.plugin.run_config.RunConfig
_target: !!python/name:perceptual_laga.plugin.trainer.PerceptualTrainer ''
data: &id001 !!python/object/apply:pathlib.PosixPath
- capture
experiment_name: tabletop
gradient_accumulation_steps: {}
load_checkpoint: null
load_config: null
load_dir: null
load_scheduler: true
load_step: null
log_gradients: false
logging: !!python/object:nerfstudio.configs.base_config.LoggingConfig
  local_writer: !!python/object:nerfstudio.configs.base_config.LocalWriterConfig
    _target: !!python/name:nerfstudio.utils.writer.LocalWriter ''
    enable: false
    max_log_size: 10
    stats_to_track: !!python/tuple
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Train Iter (time)
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Train Rays / Sec
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Test PSNR
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Vis Rays / Sec
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Test Rays / Sec
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - ETA (time)
  max_buffer_size: 20
  profiler: none
  relative_log_dir: !!python/object/apply:pathlib.PosixPath []
  steps_per_log: 10
machine: !!python/object:perceptual_laga.plugin.run_config.DeviceConfig
  device_type: auto
  dist_url: auto
  machine_rank: 0
  num_devices: 1
  num_machines: 1
  seed: 42
max_num_iterations: 60
method_name: perceptual-splatfacto
mixed_precision: false
optimizers: {}
output_dir: !!python/object/apply:pathlib.PosixPath
- runs
pipeline: !!python/object:perceptual_laga.plugin.pipeline.PerceptualPipelineConfig
  _target: !!python/name:perceptual_laga.plugin.pipeline.PerceptualPipeline ''
  datamanager: !!python/object:perceptual_laga.plugin.data.CaptureDatamanagerConfig
    _target: !!python/name:perceptual_laga.plugin.data.CaptureDatamanager ''
    cache_gigabytes: 2.0
    cache_images: gpu
    cache_images_type: float32
    camera_res_scale_factor: 1.0
    data: *id001
    dataparser: !!python/object:perceptual_laga.plugin.captures.auto.AutoDataParserConfig
      _target: !!python/name:nerfstudio.data.dataparsers.base_dataparser.DataParser ''
      data: !!python/object/apply:pathlib.PosixPath []
      downscale_factor: null
      eval_interval: null
    eval_image_indices: !!python/tuple
    - 0
    eval_num_images_to_sample_from: -1
    eval_num_times_to_repeat_images: -1
    fps_reset_every: 100
    images_on_gpu: false
    longest_side: 1024
    masks_on_gpu: false
    max_thread_workers: null
    train_cameras_sampling_seed: 42
    train_cameras_sampling_strategy: random
  model: !!python/object:perceptual_laga.plugin.model.PerceptualModelConfig
    _target: !!python/name:perceptual_laga.plugin.model.PerceptualModel ''
    background_color: random
    camera_optimizer: !!python/object:nerfstudio.cameras.camera_optimizers.CameraOptimizerConfig
      _target: !!python/name:nerfstudio.cameras.camera_optimizers.CameraOptimizer ''
      mode: 'off'
      optimizer: null
      rot_l2_penalty: 0.001
      scheduler: null
      trans_l2_penalty: 0.01
    collider_params:
      far_plane: 6.0
      near_plane: 2.0
    color_corrected_metrics: false
    cull_alpha_thresh: null
    cull_scale_thresh: 0.5
    cull_screen_size: 0.15
    densify_grad_thresh: null
    densify_size_thresh: 0.01
    depth_reinitialization: true
    enable_collider: true
    enhance_sensitivity: true
    eval_num_rays_per_chunk: 4096
    grid_shape: !!python/tuple
    - 16
    - 16
    - 8
    haste: null
    high_sensitivity_weight: 25.0
    initial_opacity: 0.3
    initial_scale: 0.5
    loss_coefficients:
      rgb_loss_coarse: 1.0
      rgb_loss_fine: 1.0
    max_gauss_ratio: 10.0
    max_gaussians: 100
    medium_sensitivity_weight: 10.0
    n_split_samples: 2
    num_downscales: null
    num_random: 50000
    opacity_decline: true
    output_depth_during_training: false
    pixel_weighted_gradient: false
    prompt: null
    random_init: false
    random_scale: 10.0
    rasterize_mode: classic
    refine_every: null
    reset_alpha_every: 30
    resolution_schedule: null
    sensitivity_lambda: 0.1
    sh_degree: 1
    sh_degree_interval: null
    split_along_axis: true
    split_screen_size: 0.05
    ssim_lambda: 0.2
    stop_screen_size_at: 4000
    stop_split_at: null
    use_absgrad: true
    use_bilateral_grid: false
    use_scale_regularization: false
    warmup_length: 500
  run: !!python/object/apply:pathlib.PosixPath
  - runs
  - tabletop
  - perceptual-splatfacto
  - stopped
project_name: nerfstudio-project
prompt: null
relative_model_dir: !!python/object/apply:pathlib.PosixPath
- nerfstudio_models
save_only_latest_checkpoint: true
start_paused: false
started_in: !!python/object/apply:pathlib.PosixPath
- /
- tmp
- stored
steps_per_eval_all_images: 25000
steps_per_eval_batch: 0
steps_per_eval_image: 500
steps_per_save: 2000
timestamp: stopped
use_grad_scaler: false
viewer: !!python/object:nerfstudio.configs.base_config.ViewerConfig
  camera_frustum_scale: 0.1
  default_composite_depth: true
  image_format: jpeg
  jpeg_quality: 75
  make_share_url: false
  max_num_display_images: 512
  num_rays_per_chunk: 32768
  quit_on_train_completion: true
  relative_log_filename: viewer_log_filename.txt
  websocket_host: 127.0.0.1
  websocket_port: null
  websocket_port_default: 7007
vis: none

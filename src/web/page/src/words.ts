/** The page's text. A key is its own English, unless ENGLISH spells it otherwise. */

import type { Diagnostic, Run } from './types'

const CHINESE = {
  Roots: '根目录', Leases: '工作树', Processes: '工艺', Runs: '运行', Light: '浅色', Dark: '深色',
  Close: '关闭', Cancel: '取消', 'Loading…': '加载中…', 'Working…': '处理中…', Search: '搜索', Actions: '操作',
  Add: '添加', Remove: '移除', Rename: '重命名', Delete: '删除', Copy: '复制', Save: '保存', Saved: '已保存', Create: '创建',
  'Move up': '上移', 'Move down': '下移', Name: '名称', Status: '状态', Path: '路径', Type: '类型', Id: '标识',
  'The daemon does not answer. Run dsh-vfs ui for a new link.': '守护进程没有响应。请运行 dsh-vfs ui 获取新链接。',

  Folder: '文件夹', Folders: '文件夹', Browse: '浏览', 'Read-only': '只读', 'Add a root': '添加根目录', 'From the folder': '取自文件夹名',
  ok: '正常', missing: '缺失',
  'There are more. Type the path.': '还有更多，请直接输入路径。',
  'It leaves the tree. Its folder is left alone.': '它将从目录树中移除，文件夹本身不受影响。',
  'Links that lead out of every root are refused:': '指向所有根目录之外的链接会被拒绝：',
  'A root is a folder that agents can work in. Add your first one.': '根目录是智能体可以在其中工作的文件夹。请添加第一个。',

  Root: '根目录', Owner: '所有者', Created: '创建时间', Changes: '改动', Removed: '已移除', 'Restorable until': '可恢复至',
  Release: '释放', Discard: '丢弃', Restore: '恢复', clean: '无改动', changed: '有改动',
  'It is kept, because it holds work or is in use.': '它含有未合并的工作或正在使用，因此被保留。',
  'It goes with all its work, and can be restored for 7 days.': '它将连同全部改动一起移除，7 天内可以恢复。',
  'A lease is a git worktree for one agent. Agents and runs make them.': '每个工作树供一个智能体独立使用，由智能体或运行创建。',

  my: '我的', builtin: '内置', New: '新建', 'New Process': '新建工艺', Generate: '生成', Import: '导入', Export: '导出',
  'Export all': '全部导出', Template: '模板', Skeleton: '空白骨架', Preview: '预览', Overwrite: '覆盖', Reload: '重新加载',
  Overview: '概览', Structure: '结构', Form: '表单', YAML: 'YAML', Diagnostics: '诊断', Line: '行', Flow: '流程', End: '结束',
  Run: '运行', Unsaved: '未保存', Revert: '撤销改动', valid: '有效', error: '错误', warning: '警告', waits: '等待人工',
  created: '已创建', overwritten: '已覆盖', unchanged: '无变化', exists: '已存在', invalid: '无效',
  light: '轻量', standard: '标准', complex: '复杂',
  'What is the Process for?': '这个工艺用来做什么？',
  'There is no YAML file in that.': '其中没有 YAML 文件。',
  'There are no steps.': '没有环节。',
  'Mend the YAML first.': '请先修正 YAML。',
  'The file has changed on disk': '文件已被其他程序修改',
  'It moves to the .trash folder of your library.': '它将被移到工艺库的 .trash 文件夹。',
  'This part is shared through an alias. Change it in the YAML.': '这部分通过别名共享，请在 YAML 中修改。',
  'Reload drops your edits. Overwrite replaces the other version, of which a copy is kept.': '重新加载会放弃你的改动。覆盖会替换另一个版本，并保留其副本。',
  'A Process is a workflow in a YAML file. Choose one, make one, or drop YAML and ZIP files here.': '工艺是写在 YAML 文件里的工作流。请选择或新建一个，也可以把 YAML 和 ZIP 文件拖到这里。',

  Process: '工艺', 'Display name': '显示名称', Guid: 'GUID', Category: '分类', Complexity: '复杂度', Version: '版本', Description: '描述',
  Limits: '限额', 'Most step executions': '环节执行次数上限', 'Most tokens': 'Token 上限', 'If the run ends early': '异常处理', Triggers: '触发条件',
  Phases: '阶段', 'Add a phase': '添加阶段', Spec: '规范', 'Spec file': '规范文件', 'Acceptance criteria': '验收标准',
  Steps: '环节', 'Add a step': '添加环节', Prompt: '提示词', 'Review prompt': '评审提示词', 'Review type': '评审类型',
  'On success': '成功后', 'If a gate fails': '门禁未通过时', 'If a rating fails': '评分未通过时', 'Most reworks': '返工次数上限',
  Model: '模型', Executor: '执行器', Expert: '专家', 'Expert, as ntd names it': '专家（ntd 写法）', Skills: '技能',
  Gates: '门禁', 'Add a gate': '添加门禁', 'Lowest score': '最低分', 'Time limit in seconds': '时限（秒）', 'Criteria file': '标准文件', Script: '脚本',
  Artifact: '产物', Artifacts: '产物', 'Add an artifact': '添加产物', Locator: '定位符', Templates: '模板', 'Add a template': '添加模板',

  'Start a run': '开始运行', Start: '开始', Workspace: '工作区', Input: '输入', Attempts: '尝试', Rework: '返工', Tokens: 'Token',
  pause: '暂停', resume: '继续', stop: '停止', retry: '重试', skip: '跳过', approve: '批准', reject: '驳回',
  queued: '排队中', running: '运行中', paused: '已暂停', pausing: '即将暂停', awaiting: '等待处理', done: '已完成', stopped: '已停止',
  failed: '失败', passed: '通过', gate_failed: '门禁未通过', skipped: '已跳过', abandoned: '已中断', pending: '未开始',
  'in reviews': '（评审）', 'What should be done?': '要做什么？', 'What must change?': '需要修改什么？', 'That of DSH': 'DSH 的默认模型',
  'Work in a lease of its own': '在独立的工作树中进行', 'Run from this step': '从此环节重新运行',
  'The step ends at once. Its changes so far stay in the workspace.': '当前环节将立即结束，已有的改动保留在工作区。',
  'Its reports and patches are deleted. The workspace is left alone.': '它的报告和补丁将被删除，工作区不受影响。',
  'The rest is in changes.patch, under runs/ in the tree.': '其余内容见目录树中 runs/ 下的 changes.patch。',
  'A run carries a Process out on DSH. Choose one, or start one.': '一次运行会在 DSH 上执行一个工艺。请选择一次运行，或开始新的运行。',
}

export type Word = keyof typeof CHINESE

const ENGLISH: Partial<Record<Word, string>> = {
  my: 'Mine', builtin: 'Built in', gate_failed: 'gate failed',
  pause: 'Pause', resume: 'Resume', stop: 'Stop', retry: 'Retry', skip: 'Skip', approve: 'Approve', reject: 'Reject',
}

const CHINESE_DIAGNOSTICS: Record<string, string> = {
  too_large: '文件超过 1 MiB', bad_encoding: '文件不是 UTF-8 编码', not_a_map: '文件顶层必须是映射', unknown_key: '未知的键',
  missing_process: '缺少 process', missing_name: '名称缺失或不是文本', bad_name: '名称不能包含 / 或 \\',
  missing_guid: '缺少 guid', bad_guid: 'guid 必须是 UUID', missing_display_name: '缺少显示名称', missing_version: '缺少版本',
  unknown_complexity: '未知的复杂度', bad_limits: 'limits 必须是映射', bad_limit: '限额必须是非负整数',
  bad_abnormal_handler: 'abnormal_handler 必须是映射', missing_phases: '至少需要一个阶段', bad_phase: '阶段必须是映射',
  missing_phase_id: '阶段的 id 缺失或不是文本', duplicate_phase_id: '阶段的 id 重复', empty_phase: '阶段没有环节',
  bad_link: '环节必须是映射', missing_link_id: '环节的 id 缺失或不是文本', duplicate_link_id: '环节的 id 重复', empty_prompt: '缺少提示词',
  bad_max_rework: 'max_rework 必须是非负整数', bad_skills: 'skills 必须是列表', bad_gates: 'gates 必须是列表', bad_gate: '门禁必须是映射',
  bad_min_score: 'min_score 必须是数字', unknown_expert: '未安装该专家', unknown_skill: '未安装该技能', dangling_flow: '跳转目标不存在',
  unreachable_step: '流程无法到达此环节', unbounded_cycle: '循环没有次数上限', gate_cannot_fail: 'min_score 为 0 或未设置', gate_cannot_pass: '分数最高为 100',
  ignored_key: '此键在这里不起作用', unknown_gate_type: '未知的门禁类型，将由人工判定', bad_trigger: 'trigger_on 必须是列表，取值为 failed、capped_step 或 capped_token',
}

const CHINESE_STANDSTILLS: Record<string, string> = {
  gate: '有一个门禁在等待你的决定。', rework_exhausted: '返工次数已用完。', unattended: '已连续执行很多环节，且工艺没有设置上限。',
  break_on_failure: '门禁未通过，流程在此暂停。', break_on_success: '环节已完成，流程在此暂停。',
  capped_step: '已达到环节执行次数上限。', capped_token: '已达到 Token 上限。',
}

export function language(): string {
  return localStorage.getItem('language') ?? (navigator.language.startsWith('zh') ? 'zh' : 'en')
}

export function t(word: Word): string {
  return language() === 'zh' ? CHINESE[word] : (ENGLISH[word] ?? word)
}

export function explain({ code, message }: Diagnostic): string {
  return (language() === 'zh' && CHINESE_DIAGNOSTICS[code]) || message
}

export function explainRun({ flow: { stage }, ending, message }: Run): string | null {
  const wait = typeof stage === 'object' ? stage.waiting : undefined
  return (language() === 'zh' && CHINESE_STANDSTILLS[typeof wait === 'object' ? 'gate' : (wait ?? ending ?? '')]) || message
}
